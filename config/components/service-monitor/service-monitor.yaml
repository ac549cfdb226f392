apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: training-operator
  namespace: kubeflow
spec:
  selector:
    matchLabels:
      app: training-operator
  endpoints:
    - port: monitoring-port
      path: /metrics
