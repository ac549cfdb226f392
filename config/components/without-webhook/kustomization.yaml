# No admission webhook. The CRDs' rules and the controller still check jobs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: training-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --webhook=off}
  - target: {kind: Secret, name: training-operator-webhook-cert}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Secret
      metadata: {name: training-operator-webhook-cert}
  - target: {kind: ValidatingWebhookConfiguration, name: validator.training-operator.kubeflow.org}
    patch: |
      $patch: delete
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata: {name: validator.training-operator.kubeflow.org}
