image:
  # The operator's image, with its registry.
  repository: training-operator
  # Empty means the chart's `appVersion`.
  tag: ""
  # Takes the place of the tag, as in `sha256:…`.
  digest: ""
  # `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent
# Secrets for pulling the image, as in `[{name: registry}]`.
imagePullSecrets: []

# Names the objects. Empty means the release's name, with `-training-operator` added unless it has that already.
fullnameOverride: ""

# One replica leads and all serve the webhook. Two or more get a disruption budget and spread over nodes.
replicas: 1

# The one namespace whose jobs the operator runs and checks. Empty means all.
watchNamespace: ""

# A kind set to `false` gets no CRD, no permissions and no controller.
kinds:
  jaxjob: true
  mpijob: true
  paddlejob: true
  pytorchjob: true
  tfjob: true
  xgboostjob: true
  # The JobSets that name this operator, and so the TrainJobs whose runtime does. Their CRDs are never installed.
  jobset: false

# `v1`, or `v2beta1` for the MPI Operator's MPIJob, which runs over SSH. A cluster has one of them.
mpiJobVersion: v1

crds:
  # Install and upgrade the CRDs. An uninstall always keeps them, and with them the jobs. Set to `false` in all releases but one.
  install: true

userRoles:
  # Let the roles `view`, `edit` and `admin` read jobs, and the last two write them.
  enabled: true

kueue:
  # Queue every job that has Kueue's queue label, by making its Workload.
  enabled: false
  # Kueue's setting of this name: a job that names no queue waits.
  manageJobsWithoutQueueName: false
  # Kueue's `managedJobsNamespaceSelector`, as in `kueue=true`. Empty means all but `kube-system` and `kueue-system`.
  namespaceSelector: ""
  # Kueue's namespace. Its service account there may then read jobs.
  namespace: kueue-system
  # That service account.
  serviceAccount: kueue-controller-manager

# `volcano`, `kai-scheduler`, or the name of a scheduler-plugins scheduler. Empty means no gang scheduling.
gangSchedulerName: ""

# A `runPolicy` whose fields new jobs get where they set none, as in `{ttlSecondsAfterFinished: 604800}`.
defaultRunPolicy: {}

# What makes a node unhealthy, as in `[defaults, "label:example.com/gpu=bad"]`. Jobs with `leaveUnhealthyNodes` leave it.
nodeFaultSigns: [defaults]

supervisor:
  # Jobs may ask for the supervisor. Their pods get it from the operator's image, which they must be able to pull.
  enabled: true

agent:
  # The pods of all jobs get their init containers from the operator's image too, in place of alpine and kubectl-delivery.
  enabled: false

webhook:
  # Without the webhook, the CRDs' rules and the controller still check jobs.
  enabled: true
  # How long an unreachable webhook can refuse creates: 5 or more, or 0 for ever.
  leaseSeconds: 120

certManager:
  # cert-manager issues the webhook's certificate, in place of the operator.
  enabled: false
  # An issuer of your own, as in `{kind: ClusterIssuer, name: corporate}`. Empty makes a private CA.
  issuerRef: {}

networkPolicy:
  # Open the webhook, supervisor and metrics ports in a namespace that is closed by default.
  enabled: false
  # NetworkPolicy peers that may read the metrics. Empty means everyone.
  metricsFrom: []

serviceMonitor:
  # Have the Prometheus Operator scrape the metrics.
  enabled: false
  # The labels by which your Prometheus selects ServiceMonitors.
  labels: {}

# Further flags, as in `["--default-service-mode=Shared"]`.
extraArgs: []
# Further environment variables of the container.
extraEnv: []
# Further volumes of the pod, such as one with an init container template.
extraVolumes: []
# Where the container mounts them.
extraVolumeMounts: []

# The container's resources. While they are left as they are, its memory is also limited to `1Gi`.
resources:
  requests: {cpu: 100m, memory: 64Mi}

# Further labels of the pod.
podLabels: {}
# Further annotations of the pod.
podAnnotations: {}
# The pod's priority class.
priorityClassName: ""
# The pod's node selector.
nodeSelector: {}
# The pod's tolerations.
tolerations: []
# The pod's affinity.
affinity: {}
# Takes the place of the default spread over nodes.
topologySpreadConstraints: []

# Leave out `runAsUser` and `runAsGroup` below. On OpenShift that happens without this, unless the chart is rendered offline.
platformAssignsUser: false
# Meets restricted Pod Security.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# The container's security context.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
