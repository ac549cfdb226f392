# Not named training-operator-webhook: some platform releases have a policy of that name.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: training-operator
  namespace: kubeflow
spec:
  podSelector:
    matchLabels:
      control-plane: kubeflow-training-operator
  policyTypes: [Ingress]
  # From anywhere: the API server is no pod on most clusters, so no selector can name it.
  ingress:
    - ports:
        - {port: 9443, protocol: TCP}
        - {port: 9444, protocol: TCP}
    - ports:
        - {port: 8080, protocol: TCP}
