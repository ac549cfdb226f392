# For OpenShift and other platforms that refuse a pod which names its own user.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: training-operator}
    patch: |
      - {op: remove, path: /spec/template/spec/securityContext/runAsUser}
      - {op: remove, path: /spec/template/spec/securityContext/runAsGroup}
