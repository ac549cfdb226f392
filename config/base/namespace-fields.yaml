# Further fields that follow an overlay's `namespace`.
namespace:
  - kind: ValidatingWebhookConfiguration
    path: webhooks/clientConfig/service/namespace
  - kind: ValidatingWebhookConfiguration
    path: webhooks/namespaceSelector/matchLabels/kubernetes.io\/metadata.name
