# For `promtool test rules`. Each alert fires when it should, and stays quiet in the case that looks most like that.
rule_files: [rules.yaml]
tests:
  - name: the leader goes, and a standby does not take over
    interval: 1m
    input_series:
      - {series: 'training_operator_kind_available{kind="TFJob", instance="a"}', values: 1x10 stale}
      - {series: 'training_operator_events_dropped_total{instance="b"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 14m, expr: &firing 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 17m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TrainingOperatorDown", severity="critical"}'}

  - name: one CRD is missing, and another arrives late
    interval: 1m
    input_series:
      - {series: 'training_operator_kind_available{kind="MPIJob"}', values: 0x20}
      - {series: 'training_operator_kind_available{kind="TFJob"}', values: 0x10 1x10}
    alert_rule_test:
      - eval_time: 16m
        alertname: TrainingOperatorKindUnavailable
        exp_alerts:
          - exp_labels: {kind: MPIJob, severity: warning}
            exp_annotations:
              summary: The training operator cannot watch MPIJobs.
              description: The CRD is missing, forbidden or another project's. Install it, or leave the kind out of --enable-scheme.

  - name: the webhook is cut off for a moment, then for good
    interval: 1m
    input_series:
      - &leading {series: 'training_operator_kind_available{kind="TFJob", job="ours", instance="a"}', values: 1x180}
      - {series: 'training_operator_webhook_state{state="unreachable"}', values: 1x5 0x10 1x20}
      - {series: 'training_operator_webhook_state{state="active"}', values: 0x5 1x10 0x20}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - value: 1
            labels: ALERTS{alertstate="firing", alertname="TrainingOperatorWebhookUnreachable", severity="warning"}

  - name: one certificate has six days left and the other eight
    interval: 1m
    input_series:
      - *leading
      - {series: 'training_operator_webhook_certificate_expiry_timestamp_seconds{certificate="serving"}', values: 518400x90}
      - {series: 'training_operator_webhook_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 691200x90}
    promql_expr_test:
      - eval_time: 70m
        expr: *firing
        exp_samples:
          - value: 1
            labels: ALERTS{alertstate="firing", alertname="TrainingOperatorCertificateExpiring", certificate="serving", severity="warning"}

  - name: conflicts are normal, throttling is not, and other programs are not ours
    interval: 1m
    input_series:
      - *leading
      - {series: 'rest_client_requests_total{code="200", job="ours", instance="a"}', values: 0+10x60}
      - {series: 'rest_client_requests_total{code="409", job="ours", instance="a"}', values: 0+10x60}
      - {series: 'rest_client_requests_total{code="429", job="ours", instance="a"}', values: 0x20 0+10x40}
      - {series: 'rest_client_requests_total{code="500", job="kueue", instance="b"}', values: 0+10x60}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 50m
        expr: *firing
        exp_samples:
          - value: 1
            labels: ALERTS{alertstate="firing", alertname="TrainingOperatorApiErrors", job="ours", instance="a", severity="warning"}

  - name: status writes fail once for one kind, and go on failing for another
    interval: 1m
    input_series:
      - *leading
      - {series: 'controller_runtime_reconcile_errors_total{controller="tfjob-controller", job="ours", instance="a"}', values: 0+1x40}
      - {series: 'controller_runtime_reconcile_errors_total{controller="jaxjob-controller", job="ours", instance="a"}', values: 0 1x40}
      - {series: 'controller_runtime_reconcile_errors_total{controller="workload", job="kueue", instance="b"}', values: 0+1x40}
    promql_expr_test:
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - value: 1
            labels: ALERTS{alertstate="firing", alertname="TrainingOperatorStatusNotStored", controller="tfjob-controller", severity="warning"}

  - name: a missing image needs a person, and a warning blocks nothing
    interval: 1m
    input_series:
      - *leading
      - {series: 'training_operator_job_trouble{job_namespace="lab", job_name="owl", type="blocked", reason="ImagePull"}', values: 1x40}
      - {series: 'training_operator_job_trouble{job_namespace="lab", job_name="owl", type="warning", reason="SparesOff"}', values: 1x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: TrainingJobsBlocked
        exp_alerts:
          - exp_labels: {job_namespace: lab, job_name: owl, reason: ImagePull, severity: info}
            exp_annotations:
              summary: Job lab/owl is blocked by ImagePull.
              description: Its other pods may hold GPUs. `kubectl train status -n lab owl` says why.

  - name: one job hangs for a moment, and another for good, through a change of leader
    interval: 1m
    input_series:
      - *leading
      - {series: 'training_operator_job_trouble{job_namespace="lab", job_name="wren", type="blocked", reason="Stalled"}', values: 1x2 stale}
      - {series: 'training_operator_job_trouble{job_namespace="lab", job_name="owl", kind="PyTorchJob", owner="ada", type="blocked", reason="Stalled", instance="a"}', values: 1x3 stale}
      - {series: 'training_operator_job_trouble{job_namespace="lab", job_name="owl", kind="PyTorchJob", owner="ada", type="blocked", reason="Stalled", instance="b"}', values: _x3 1x60}
    alert_rule_test:
      - eval_time: 6m
        alertname: TrainingJobsStalled
        exp_alerts:
          - exp_labels: {job_namespace: lab, job_name: owl, kind: PyTorchJob, owner: ada, reason: Stalled, severity: warning}
            exp_annotations:
              summary: Job lab/owl of ada holds its GPUs and makes no progress.
              description: "`kubectl train status -n lab owl` names the rank that hangs."
      - {eval_time: 50m, alertname: TrainingJobsBlocked, exp_alerts: []}

  - name: pods wait for the rest of their job, briefly and then for long
    interval: 1m
    input_series:
      - *leading
      - {series: 'training_operator_job_trouble{job_name="owl", type="warning", reason="IdleGpus"}', values: 1x20 stale _x9 1x40}
    promql_expr_test:
      - {eval_time: 45m, expr: *firing, exp_samples: []}
      - eval_time: 65m
        expr: *firing
        exp_samples:
          - value: 1
            labels: ALERTS{alertstate="firing", alertname="TrainingJobsHoldIdleGpus", job_name="owl", reason="IdleGpus", severity="warning"}

  - name: users' programs crash all along, and then nodes begin to go
    interval: 1m
    input_series:
      - *leading
      - {series: 'training_operator_restarts_total{framework="pytorch", cause="Error"}', values: 0+1x120}
      - {series: 'training_operator_restarts_total{framework="pytorch", cause="Disruption"}', values: 0x60 0+1x60}
    promql_expr_test:
      - {eval_time: 65m, expr: *firing, exp_samples: []}
      - eval_time: 80m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TrainingJobsDisrupted", severity="warning"}'}

  - name: a rank is slow all along, and then a loss becomes NaN
    interval: 1m
    input_series:
      - *leading
      - {series: 'training_operator_job_trouble{job_name="owl", reason="SlowRank"}', values: 1x60}
      - {series: 'training_operator_job_trouble{job_name="owl", reason="NotFinite"}', values: _x40 1x20}
    promql_expr_test:
      - {eval_time: 25m, expr: *firing, exp_samples: []}
      - eval_time: 45m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TrainingJobsDiverged", job_name="owl", reason="NotFinite", severity="warning"}'}
          - value: 1
            labels: ALERTS{alertstate="firing", alertname="TrainingJobsSlowed", job_name="owl", reason="SlowRank", severity="info"}

  - name: a job repeats a quarter of an hour, early in its training
    interval: 1m
    input_series:
      - *leading
      - {series: 'training_operator_job_seconds_total{job_namespace="lab", activity="training"}', values: 0+60x120}
      - {series: 'training_operator_job_training_seconds_total{job_namespace="lab", part="repeated"}', values: 0x30 900x90}
    promql_expr_test:
      - {eval_time: 40m, expr: *firing, exp_samples: []}
      - eval_time: 100m
        expr: *firing
        exp_samples:
          - value: 1
            labels: ALERTS{alertstate="firing", alertname="TrainingJobsRepeatWork", job_namespace="lab", severity="info"}

  - name: jobs avoid a node, and then many nodes report a fault at once
    interval: 1m
    input_series:
      - *leading
      - {series: 'training_operator_node_suspect{node="n7", scope="cluster"}', values: 1x10 stale}
      - {series: 'training_operator_nodes_unhealthy{action="brake"}', values: 0x20 9x20}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - value: 1
            labels: ALERTS{alertstate="firing", alertname="TrainingNodeSuspect", node="n7", scope="cluster", severity="warning"}
      - {eval_time: 22m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TrainingNodeReportsDoubted", severity="warning"}'}
