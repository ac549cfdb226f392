# An all-reduce in Paddle's collective mode.
#   kubectl create configmap paddle-code --from-file all_reduce.py
#   kubectl apply -f collective.yaml
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: collective
spec:
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: paddle
              image: paddlepaddle/paddle:3.2.0
              command: [python, -m, paddle.distributed.launch, --log_dir=/tmp/log, /code/all_reduce.py]
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: paddle-code}}
