# Training that goes on while Workers come and go.
#   kubectl create configmap pytorch-code --from-file train.py
#   kubectl apply -f elastic.yaml
#   kubectl scale pytorchjob elastic --replicas 3
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: elastic
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Mi}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: elastic
spec:
  nprocPerNode: "1"
  elasticPolicy:
    minReplicas: 2
    maxReplicas: 3
    maxRestarts: 10 # torchrun counts a Worker that leaves as a failure
    rdzvConf:
      - {key: last_call_timeout, value: "5"} # how long to wait for more than minReplicas
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
              command: [torchrun, /code/train.py, --steps=600, --pause=0.1, --checkpoint=/checkpoints/latest]
              volumeMounts:
                - {name: code, mountPath: /code}
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - {name: code, configMap: {name: pytorch-code}}
            - {name: checkpoints, persistentVolumeClaim: {claimName: elastic}}
