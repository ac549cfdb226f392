# A sum across two JAX processes.
#   kubectl create configmap jax-code --from-file sum.py
#   kubectl apply -f sum.yaml
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: sum
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: jax
              image: python:3.12-slim
              command: [sh, -c, pip install --quiet jax && exec python /code/sum.py]
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: jax-code}}
