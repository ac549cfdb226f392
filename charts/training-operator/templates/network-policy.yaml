{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "training-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "training-operator.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* From anywhere: the API server is no pod on most clusters, so no selector can name it. */}}
    - ports:
        - {port: 9443, protocol: TCP}
        - {port: 9444, protocol: TCP}
    - ports:
        - {port: 8080, protocol: TCP}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
