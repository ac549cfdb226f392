apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: training-operator-jobs
  namespace: kubeflow
  labels:
    app: training-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: training-operator}
subjects:
  - {kind: ServiceAccount, name: training-operator}
