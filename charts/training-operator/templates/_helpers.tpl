{{/* Short enough for the prefixes and suffixes below to fit a label. A Service's name has no dots and starts with a letter. */}}
{{- define "training-operator.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- $name := contains "training-operator" $release | ternary $release (printf "%s-training-operator" $release) -}}
{{- $name = regexMatch "^[0-9]" $name | ternary (printf "r%s" $name) $name -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimAll "-" -}}
{{- end -}}

{{/* For objects outside namespaces. One-namespace releases may share a release name. */}}
{{- define "training-operator.clusterName" -}}
{{- include "training-operator.name" . }}{{ with .Values.watchNamespace }}-{{ . }}{{ end -}}
{{- end -}}

{{- define "training-operator.webhookConfiguration" -}}
validator.{{ include "training-operator.clusterName" . }}.kubeflow.org
{{- end -}}

{{- define "training-operator.nodeMemory" -}}
{{ include "training-operator.name" . }}-nodes
{{- end -}}

{{- define "training-operator.supervisorSecret" -}}
{{ include "training-operator.name" . }}-supervisor-key
{{- end -}}

{{- define "training-operator.secret" -}}
{{ include "training-operator.name" . }}-webhook-cert
{{- end -}}

{{- define "training-operator.lease" -}}
1ca428e5.{{ include "training-operator.name" . }}.kubeflow.org
{{- end -}}

{{/* A Deployment's selector cannot change. Under the default name this one is upstream's. */}}
{{- define "training-operator.selector" -}}
control-plane: kubeflow-{{ include "training-operator.name" . }}
{{- end -}}

{{- define "training-operator.labels" -}}
app.kubernetes.io/name: training-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
{{- end -}}

{{- define "training-operator.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{/* The enabled kinds of kubeflow.org, as a JSON list. */}}
{{- define "training-operator.kinds" -}}
{{- $kinds := list -}}
{{- range $kind, $enabled := .Values.kinds }}{{ if and $enabled (ne $kind "jobset") }}{{ $kinds = append $kinds $kind }}{{ end }}{{ end -}}
{{- if not (or $kinds .Values.kinds.jobset) }}{{ fail "kinds: every kind is false; enable at least one" }}{{ end -}}
{{- toJson $kinds -}}
{{- end -}}

{{/* What the operator's pod and the test's pod have in common. */}}
{{- define "training-operator.podSettings" -}}
{{- $settings := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" -}}
{{- $context := .Values.podSecurityContext | default dict -}}
{{- /* On OpenShift, a user other than our default was chosen for it. */ -}}
{{- $isOpenShift := and (.Capabilities.APIVersions.Has "security.openshift.io/v1") (eq (int $context.runAsUser) 65532) -}}
{{- if or .Values.platformAssignsUser $isOpenShift }}{{ $context = omit $context "runAsUser" "runAsGroup" }}{{ end -}}
{{- range $field, $value := set $settings "securityContext" $context }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Binds `role`, of `roleKind`, to `account`: in `namespace` if that is given, else everywhere. */}}
{{- define "training-operator.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ .name | default .role }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    app: {{ include "training-operator.name" .root }}
    {{- include "training-operator.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .roleKind }}, name: {{ .role }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end -}}
