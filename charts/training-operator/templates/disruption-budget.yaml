{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "training-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "training-operator.selector" . | nindent 6 }}
{{- end }}
