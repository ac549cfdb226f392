{{- $name := include "training-operator.name" . }}
{{- $clusterName := include "training-operator.clusterName" . }}
{{- $kinds := include "training-operator.kinds" . | fromJsonArray }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app: {{ $name }}
    {{- include "training-operator.labels" . | nindent 4 }}
---
# What running jobs takes, in the jobs' namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [kubeflow.org]
    resources:
      {{- range $kinds }}
      - {{ . }}s
      {{- end }}
    verbs: [get, list, watch, delete]
  - apiGroups: [kubeflow.org]
    resources:
      {{- range $kinds }}
      - {{ . }}s/status
      - {{ . }}s/finalizers
      {{- end }}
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
  {{- if .Values.kinds.mpijob }}
  # The operator holds pods/exec only in order to grant it to launchers.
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
  {{- end }}
---
{{- $jobs := dict "root" . "account" $name "roleKind" "ClusterRole" "role" $clusterName }}
{{- with .Values.watchNamespace }}{{ $jobs = merge $jobs (dict "namespace" . "name" (printf "%s-jobs" $name)) }}{{ end }}
{{ include "training-operator.binding" $jobs }}
---
# Objects that belong to no namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-cluster
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ include "training-operator.webhookConfiguration" . }}]
    verbs: [get, list, watch, update]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
{{ include "training-operator.binding" (dict "root" . "account" $name "roleKind" "ClusterRole" "role" (printf "%s-cluster" $clusterName)) }}
---
# The operator's own namespace. RBAC cannot limit `create` to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "training-operator.secret" . }}]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "training-operator.lease" . }}]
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
{{ include "training-operator.binding" (dict "root" . "account" $name "roleKind" "Role" "role" $name "namespace" .Release.Namespace) }}
