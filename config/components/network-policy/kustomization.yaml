# Opens the webhook, supervisor and metrics ports in a namespace that is closed by default.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network-policy.yaml
