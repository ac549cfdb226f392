apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: training-operator
  namespace: kubeflow
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      control-plane: kubeflow-training-operator
