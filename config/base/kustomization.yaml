apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - crds
  - rbac.yaml
  - service.yaml
  - deployment.yaml
  - webhook.yaml
configurations:
  - namespace-fields.yaml
