# The operator runs and checks only the jobs of its own namespace, and has no rights in others.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - role-binding.yaml
patches:
  - target: {kind: Deployment, name: training-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --namespace=$(MY_POD_NAMESPACE)}
  - target: {kind: ValidatingWebhookConfiguration, name: validator.training-operator.kubeflow.org}
    patch: |
      - {op: copy, from: /webhooks/2/namespaceSelector, path: /webhooks/0/namespaceSelector}
      - {op: copy, from: /webhooks/2/namespaceSelector, path: /webhooks/1/namespaceSelector}
  - target: {kind: ClusterRoleBinding, name: training-operator}
    patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: training-operator}
