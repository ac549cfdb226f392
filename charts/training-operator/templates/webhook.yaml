{{- if .Values.webhook.enabled }}
{{- $name := include "training-operator.name" . }}
{{- if not .Values.certManager.enabled }}
{{- /* The operator fills it in. */}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "training-operator.secret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
type: Opaque
---
{{- end }}
{{- /* The operator writes every caBundle, and the rules and matchConditions of the first two entries. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "training-operator.webhookConfiguration" . }}
  labels:
    {{- include "training-operator.selector" . | nindent 4 }}
    {{- include "training-operator.labels" . | nindent 4 }}
  annotations:
    {{- /* Otherwise AKS edits the selectors, and the next server-side apply conflicts with it. */}}
    admissions.enforcer/disabled: "true"
    {{- if .Values.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}-webhook
    {{- end }}
webhooks:
  {{- range list (dict "entry" "create" "policy" "Fail" "timeout" 10) (dict "entry" "update" "policy" "Ignore" "timeout" 3) }}
  - name: {{ .entry }}.training-operator.kubeflow.org
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}, port: 443, path: /validate}
    failurePolicy: {{ .policy }}
    timeoutSeconds: {{ .timeout }}
    sideEffects: None
    admissionReviewVersions: [v1]
    {{- with $.Values.watchNamespace }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ quote . }}
    {{- end }}
  {{- end }}
  - name: probe.training-operator.kubeflow.org
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, port: 443, path: /probe}
    failurePolicy: Fail
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
    rules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        operations: [CREATE]
        scope: Namespaced
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    objectSelector:
      matchLabels:
        training.kubeflow.org/webhook-probe: "true"
{{- end }}
