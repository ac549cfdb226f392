apiVersion: v1
kind: ServiceAccount
metadata:
  name: training-operator
  labels:
    app: training-operator
---
# What running jobs takes, in the jobs' namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: training-operator
rules:
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get, list, watch, delete]
  - apiGroups: [kubeflow.org]
    resources:
      - jaxjobs/status
      - jaxjobs/finalizers
      - mpijobs/status
      - mpijobs/finalizers
      - paddlejobs/status
      - paddlejobs/finalizers
      - pytorchjobs/status
      - pytorchjobs/finalizers
      - tfjobs/status
      - tfjobs/finalizers
      - xgboostjobs/status
      - xgboostjobs/finalizers
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch, create, update, delete]
  # The rest is for MPIJobs. The operator holds pods/exec only in order to grant it to launchers.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, update]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: training-operator
  labels:
    app: training-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: training-operator}
subjects:
  - {kind: ServiceAccount, name: training-operator}
---
# Objects that belong to no namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: training-operator-cluster
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [validator.training-operator.kubeflow.org]
    verbs: [get, list, watch, update]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: training-operator-cluster
  labels:
    app: training-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: training-operator-cluster}
subjects:
  - {kind: ServiceAccount, name: training-operator}
---
# The operator's own namespace. RBAC cannot limit `create` to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: training-operator
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [training-operator-webhook-cert]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [1ca428e5.training-operator.kubeflow.org]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: training-operator
  labels:
    app: training-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: training-operator}
subjects:
  - {kind: ServiceAccount, name: training-operator}
