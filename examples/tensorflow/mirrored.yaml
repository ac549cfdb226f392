# MultiWorkerMirroredStrategy on two Workers.
#   kubectl create configmap tensorflow-code --from-file mirrored.py
#   kubectl apply -f mirrored.yaml
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: mirrored
spec:
  successPolicy: AllWorkers
  tfReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: tensorflow
              image: tensorflow/tensorflow:2.20.0
              command: [python, -u, /code/mirrored.py]
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: tensorflow-code}}
