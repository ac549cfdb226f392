{{- /* Not in crds/, whose files Helm never upgrades. Deleting a CRD deletes its jobs, hence `keep`. */}}
{{- if .Values.crds.install }}
{{- range include "training-operator.kinds" . | fromJsonArray }}
{{- $version := and (eq . "mpijob") (eq (toString $.Values.mpiJobVersion) "v2beta1") | ternary "-v2beta1" "" }}
{{- $crd := $.Files.Get (printf "files/crds/%ss%s.yaml" . $version) | required "this copy of the chart lacks files/crds" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (merge (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") ($crd.metadata.annotations | default dict)) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
