# cert-manager issues the webhook's certificate and injects its CA.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - certificates.yaml
patches:
  - target: {kind: Deployment, name: training-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --cert-source=external}
  - target: {kind: Secret, name: training-operator-webhook-cert}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Secret
      metadata: {name: training-operator-webhook-cert}
  - target: {kind: ValidatingWebhookConfiguration, name: validator.training-operator.kubeflow.org}
    patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata:
        name: validator.training-operator.kubeflow.org
        annotations:
          cert-manager.io/inject-ca-from: kubeflow/training-operator-webhook
# These see the namespace as it is before the `namespace` of the kustomization that lists this
# component. For another namespace than kubeflow, set it one level further in.
replacements:
  - source: {kind: Service, name: training-operator, fieldPath: metadata.namespace}
    targets:
      - select: {group: cert-manager.io}
        fieldPaths: [metadata.namespace]
      - select: {kind: Certificate, name: training-operator-webhook}
        fieldPaths: [spec.dnsNames.0]
        options: {delimiter: ., index: 1}
      - select: {kind: ValidatingWebhookConfiguration, name: validator.training-operator.kubeflow.org}
        fieldPaths: ["metadata.annotations.[cert-manager.io/inject-ca-from]"]
        options: {delimiter: /, index: 0}
