# The operator fills it in.
apiVersion: v1
kind: Secret
metadata:
  name: training-operator-webhook-cert
type: Opaque
