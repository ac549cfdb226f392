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
  {{- if $kinds }}
  - apiGroups: [kubeflow.org]
    resources: [{{ range $kinds }}{{ . }}s, {{ end }}]
    verbs: [get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [{{ range $kinds }}{{ . }}s/status, {{ end }}]
    verbs: [get]
  {{- end }}
  {{- if .Values.kinds.jobset }}
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get, list, watch]
  {{- end }}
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
  {{- if $kinds }}
  - apiGroups: [kubeflow.org]
    resources: [{{ range $kinds }}{{ . }}s, {{ end }}]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [kubeflow.org]
    resources: [{{ range $kinds }}{{ . }}s/scale, {{ end }}]
    verbs: [get, update, patch]
  {{- end }}
  {{- if .Values.kinds.jobset }}
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [patch, delete]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [patch, delete]
  {{- end }}
{{- end }}
