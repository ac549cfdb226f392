apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../../base
  - secret.yaml
  - user-roles.yaml
components:
  # The platform closes its namespace to all outside traffic, the API server's included.
  - ../../components/network-policy
