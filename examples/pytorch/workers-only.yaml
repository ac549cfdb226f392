# DistributedDataParallel without a Master: Worker 0 takes its place.
#   kubectl create configmap pytorch-code --from-file train.py
#   kubectl apply -f workers-only.yaml
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: workers-only
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
              command: [torchrun, /code/train.py]
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: pytorch-code}}
