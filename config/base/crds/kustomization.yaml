apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - jaxjobs.yaml
  - mpijobs.yaml
  - paddlejobs.yaml
  - pytorchjobs.yaml
  - tfjobs.yaml
  - xgboostjobs.yaml
