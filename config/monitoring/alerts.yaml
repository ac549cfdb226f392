# No rule names a scrape job, so these hold however the operator is scraped.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: training-operator
  labels:
    app: training-operator
spec:
  groups:
    - name: training-operator
      rules:
        # Only a replica that runs the controllers has this metric.
        - alert: TrainingOperatorDown
          expr: absent(training_operator_kind_available)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of the training operator is leading, or none is scraped.
            description: Jobs get no pods and no status. Run `kubectl train doctor`.

        - alert: TrainingOperatorKindUnavailable
          expr: max by (kind) (training_operator_kind_available) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The training operator cannot watch {{ $labels.kind }}s.
            description: >-
              The CRD is missing, forbidden or another project's. Install it, or leave the kind out of
              --enable-scheme.

        - alert: TrainingOperatorWebhookUnreachable
          expr: max(training_operator_webhook_state{state="unreachable"}) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The API server cannot reach the training operator's webhook.
            description: >-
              Jobs are admitted on the CRDs' rules alone. `kubectl train doctor` names the likely cause.

        - alert: TrainingOperatorCertificateExpiring
          expr: min by (certificate) (training_operator_webhook_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: The training operator's {{ $labels.certificate }} certificate has less than a week left.
            description: Its renewal is overdue. Read the leader's log, or cert-manager's if that issues it.

        - alert: TrainingOperatorApiErrors
          expr: |
            sum by (job, instance) (rate(rest_client_requests_total{code=~"401|429|5..|<error>"}[5m]))
              / sum by (job, instance) (rate(rest_client_requests_total[5m])) > 0.2
            and on (job, instance) training_operator_kind_available
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over a fifth of the training operator's API requests fail.
            description: Jobs start and end late. Check the API server's health, and its priority and fairness limits.

        - alert: TrainingOperatorStatusNotStored
          expr: |
            sum by (controller) (
              rate(controller_runtime_reconcile_errors_total[5m]) and on (job, instance) training_operator_kind_available
            ) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: The {{ $labels.controller }} keeps failing to store a job's status.
            description: That job neither restarts nor ends meanwhile. The leader's log names it and the error.

        # The next five fire for each job, with the labels job_namespace, job_name, kind, owner and reason.
        - alert: TrainingJobsBlocked
          # Waiting for room is what a busy cluster is for, so it has no series. The other reasons need a person.
          expr: |
            max by (job_namespace, job_name, kind, owner, reason) (
              training_operator_job_trouble{type="blocked", reason!="Stalled"}
            )
          for: 30m
          labels: {severity: info}
          annotations:
            summary: >-
              Job {{ $labels.job_namespace }}/{{ $labels.job_name }}{{ with $labels.owner }} of {{ . }}{{ end }}
              is blocked by {{ $labels.reason }}.
            description: Its other pods may hold GPUs. `kubectl train status -n {{ $labels.job_namespace }} {{ $labels.job_name }}` says why.

        - alert: TrainingJobsStalled
          expr: max by (job_namespace, job_name, kind, owner, reason) (training_operator_job_trouble{reason="Stalled"})
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              Job {{ $labels.job_namespace }}/{{ $labels.job_name }}{{ with $labels.owner }} of {{ . }}{{ end }}
              holds its GPUs and makes no progress.
            description: "`kubectl train status -n {{ $labels.job_namespace }} {{ $labels.job_name }}` names the rank that hangs."

        - alert: TrainingJobsDiverged
          expr: max by (job_namespace, job_name, kind, owner, reason) (training_operator_job_trouble{reason="NotFinite"})
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: >-
              Job {{ $labels.job_namespace }}/{{ $labels.job_name }}{{ with $labels.owner }} of {{ . }}{{ end }}
              goes on with a loss or a gradient norm that is not finite.
            description: It may overwrite its last good checkpoint. `kubectl train suspend -n {{ $labels.job_namespace }} {{ $labels.job_name }}` stops it.

        - alert: TrainingJobsSlowed
          expr: |
            max by (job_namespace, job_name, kind, owner, reason) (
              training_operator_job_trouble{reason=~"SlowRank|WaitingForData"}
            )
          for: 30m
          labels: {severity: info}
          annotations:
            summary: >-
              Job {{ $labels.job_namespace }}/{{ $labels.job_name }}{{ with $labels.owner }} of {{ . }}{{ end }}
              has had the warning {{ $labels.reason }} for half an hour.
            description: "`kubectl train top -n {{ $labels.job_namespace }} {{ $labels.job_name }}` shows how its ranks spend each step."

        - alert: TrainingJobsHoldIdleGpus
          expr: max by (job_namespace, job_name, kind, owner, reason) (training_operator_job_trouble{reason="IdleGpus"})
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: >-
              Job {{ $labels.job_namespace }}/{{ $labels.job_name }}{{ with $labels.owner }} of {{ . }}{{ end }}
              holds GPUs that it cannot use.
            description: >-
              Some of its pods wait for the rest, or have outlived it.
              `kubectl train status -n {{ $labels.job_namespace }} {{ $labels.job_name }}` shows which.

        - alert: TrainingJobsRepeatWork
          expr: |
            sum by (job_namespace) (increase(training_operator_job_training_seconds_total{part="repeated"}[6h]))
              / sum by (job_namespace) (increase(training_operator_job_seconds_total{activity="training"}[6h]) > 3600) > 0.1
          labels: {severity: info}
          annotations:
            summary: Over a tenth of the training in {{ $labels.job_namespace }} had to be done again.
            description: Its jobs save too rarely for their faults. `kubectl train list --sort-by lost` shows which.

        - alert: TrainingJobsDisrupted
          expr: sum(increase(training_operator_restarts_total{cause="Disruption"}[1h])) > 10
          labels: {severity: warning}
          annotations:
            summary: Evictions and lost nodes caused more than 10 restarts of training jobs in an hour.
            description: "`kubectl train nodes` shows whether they point at a node."

        - alert: TrainingNodeSuspect
          expr: max by (node, scope) (training_operator_node_suspect) > 0
          labels: {severity: warning}
          annotations:
            summary: The failures of training jobs point at node {{ $labels.node }}.
            description: Jobs avoid it only while other nodes have room. `kubectl train nodes {{ $labels.node }}` has the evidence.

        - alert: TrainingNodeReportsDoubted
          expr: max(training_operator_nodes_unhealthy{action="brake"}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: So many nodes reported a fault at once that no training job leaves them.
            description: Check the monitor that reports it, and drain the nodes that really are bad.
