# Init containers in job pods run the operator's image, which job namespaces must be able to pull.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: training-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --agent-image=self}
