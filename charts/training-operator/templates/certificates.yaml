{{- if and .Values.webhook.enabled .Values.certManager.enabled }}
{{- $name := include "training-operator.name" . }}
{{- if not .Values.certManager.issuerRef }}
{{- /* A long-lived CA stands between, so that renewing the serving certificate leaves caBundle as it is. */}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  duration: 87600h0m0s
  secretName: {{ $name }}-ca
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
spec:
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  secretName: {{ include "training-operator.secret" . }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "kind" "Issuer" "name" (printf "%s-ca" $name)) | toJson }}
{{- end }}
