{{- /* Not in crds/, whose files Helm never upgrades. Deleting a CRD deletes its jobs, hence `keep`. */}}
{{- if .Values.crds.install }}
{{- range include "training-operator.kinds" . | fromJsonArray }}
{{- $crd := $.Files.Get (printf "files/crds/%ss.yaml" .) | required "this copy of the chart lacks files/crds" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (merge (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") ($crd.metadata.annotations | default dict)) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
