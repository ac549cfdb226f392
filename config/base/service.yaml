apiVersion: v1
kind: Service
metadata:
  name: training-operator
  labels:
    app: training-operator
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/path: /metrics
    prometheus.io/port: "8080"
spec:
  selector:
    control-plane: kubeflow-training-operator
  ports:
    - {name: monitoring-port, port: 8080, targetPort: 8080, protocol: TCP}
    - {name: webhook-server, port: 443, targetPort: 9443, protocol: TCP}
    - {name: tcp-supervisors, port: 9444, targetPort: 9444, protocol: TCP}
