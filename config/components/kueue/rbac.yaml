# Kueue looks up a pod's owner, so as not to queue the pod a second time.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: training-operator-kueue
rules:
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: training-operator-kueue
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: training-operator-kueue}
subjects:
  - {kind: ServiceAccount, name: kueue-controller-manager, namespace: kueue-system}
