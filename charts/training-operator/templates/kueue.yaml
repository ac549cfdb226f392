{{- if and (.Values.kueue).enabled (include "training-operator.kinds" . | fromJsonArray) }}
{{- $name := include "training-operator.clusterName" . }}
{{- /* Kueue looks up a pod's owner, so as not to queue the pod a second time. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-kueue
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [kubeflow.org]
    resources: [{{ range include "training-operator.kinds" . | fromJsonArray }}{{ . }}s, {{ end }}]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-kueue
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-kueue}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.kueue.serviceAccount | default "kueue-controller-manager" | quote }}
    namespace: {{ .Values.kueue.namespace | default "kueue-system" | quote }}
{{- end }}
