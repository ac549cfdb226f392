# ParameterServerStrategy: the Chief hands steps to Workers, and the PS holds the weights.
#   kubectl create configmap tensorflow-code --from-file parameter_server.py
#   kubectl apply -f parameter-server.yaml
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: parameter-server
spec:
  runPolicy:
    cleanPodPolicy: Running # the PS and the Workers never exit by themselves
  tfReplicaSpecs:
    Chief:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: tensorflow
              image: tensorflow/tensorflow:2.20.0
              command: [python, -u, /code/parameter_server.py]
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: tensorflow-code}}
    PS:
      replicas: 1
      template: *pod
    Worker:
      replicas: 2
      template: *pod
