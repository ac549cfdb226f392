# A long-lived CA stands between: a self-signed serving certificate would change the CA at each
# renewal, and creates would be refused until the injector caught up.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: training-operator-self-signed
  namespace: kubeflow
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: training-operator-ca
  namespace: kubeflow
spec:
  isCA: true
  commonName: training-operator-ca
  duration: 87600h0m0s
  secretName: training-operator-ca
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: training-operator-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: training-operator-ca
  namespace: kubeflow
spec:
  ca: {secretName: training-operator-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: training-operator-webhook
  namespace: kubeflow
spec:
  dnsNames: [training-operator.kubeflow.svc]
  secretName: training-operator-webhook-cert
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: training-operator-ca}
