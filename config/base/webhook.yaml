# The operator writes every `caBundle`, and the `rules` and `matchConditions` of the first two
# entries, once it has seen the API server reach it. Stating them here would undo that on each apply.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validator.training-operator.kubeflow.org
  labels:
    control-plane: kubeflow-training-operator
  annotations:
    # Otherwise AKS edits the selectors, and the next server-side apply conflicts with it.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: create.training-operator.kubeflow.org
    clientConfig:
      service: {name: training-operator, namespace: kubeflow, port: 443, path: /validate}
    failurePolicy: Fail
    timeoutSeconds: 10
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: update.training-operator.kubeflow.org
    clientConfig:
      service: {name: training-operator, namespace: kubeflow, port: 443, path: /validate}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: probe.training-operator.kubeflow.org
    clientConfig:
      service: {name: training-operator, namespace: kubeflow, port: 443, path: /probe}
    failurePolicy: Fail
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
    rules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        operations: [CREATE]
        scope: Namespaced
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kubeflow
    objectSelector:
      matchLabels:
        training.kubeflow.org/webhook-probe: "true"
