{{- if .Values.userRoles.enabled }}
{{- $name := include "training-operator.clusterName" . }}
{{- $kinds := include "training-operator.kinds" . | fromJsonArray }}
{{- /* Kubernetes gathers these into its own roles `view`, `edit` and `admin`, each of which includes the one before. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- include "training-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [kubeflow.org]
    resources: [{{ range $kinds }}{{ . }}s, {{ end }}]
    verbs: [get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [{{ range $kinds }}{{ . }}s/status, {{ end }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- include "training-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [kubeflow.org]
    resources: [{{ range $kinds }}{{ . }}s, {{ end }}]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [kubeflow.org]
    resources: [{{ range $kinds }}{{ . }}s/scale, {{ end }}]
    verbs: [get, update, patch]
{{- end }}
