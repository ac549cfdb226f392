{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "training-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.Values.serviceMonitor.labels | default dict) (include "training-operator.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app: {{ include "training-operator.name" . }}
  endpoints:
    - port: monitoring-port
      path: /metrics
{{- end }}
