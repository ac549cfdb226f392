# DistributedDataParallel with a Master and a Worker.
#   kubectl create configmap pytorch-code --from-file train.py
#   kubectl apply -f ddp.yaml
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: ddp
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
              command: [torchrun, /code/train.py, --pause=0.02]
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: pytorch-code}}
    Worker:
      replicas: 1
      template: *pod
