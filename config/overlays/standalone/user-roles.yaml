# Kubernetes gathers these into its own roles `view`, `edit` and `admin`, each of which includes the one before.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: training-operator-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs/status, mpijobs/status, paddlejobs/status, pytorchjobs/status, tfjobs/status, xgboostjobs/status]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: training-operator-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs/scale, mpijobs/scale, paddlejobs/scale, pytorchjobs/scale, tfjobs/scale, xgboostjobs/scale]
    verbs: [get, update, patch]
