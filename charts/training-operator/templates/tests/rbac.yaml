{{- /* Not hooks, since `helm test --logs` takes every test hook for a pod. No Secrets and no jobs: doctor does without. */}}
{{- $name := printf "%s-test" (include "training-operator.name" .) }}
{{- $clusterName := printf "%s-test" (include "training-operator.clusterName" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  # The probe of the webhook is a dry-run create.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create]
---
{{ include "training-operator.binding" (dict "root" . "account" $name "roleKind" "Role" "role" $name "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "training-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ include "training-operator.webhookConfiguration" . }}]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range include "training-operator.kinds" . | fromJsonArray }}
      - {{ . }}s.kubeflow.org
      {{- end }}
      - jobsets.jobset.x-k8s.io
    verbs: [get]
---
{{ include "training-operator.binding" (dict "root" . "account" $name "roleKind" "ClusterRole" "role" $clusterName) }}
