# When a rank is lost, the program restarts in the pods that it has, with PyTorch still imported.
#   kubectl create configmap pytorch-code --from-file train.py
#   kubectl apply -f in-place.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: in-place
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Mi}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: in-place
spec:
  nprocPerNode: "2"
  runPolicy:
    backoffLimit: 5
    supervisor:
      preload: [torch, torch._dynamo]
    failurePolicy:
      restartStrategy: InPlace
      rules:
        # A drain, a preemption or a dead node is not the fault of the job.
        - action: RestartJob
          ignoreBackoffLimit: true
          onPodConditions: [{type: DisruptionTarget}]
      forceDeleteAfterSeconds: 60
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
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
            - {name: checkpoints, persistentVolumeClaim: {claimName: in-place}}
          # Kubernetes gives up a pod on a silent node after this long; its default is 300 s.
          tolerations:
            - {key: node.kubernetes.io/unreachable, effect: NoExecute, operator: Exists, tolerationSeconds: 30}
    Worker:
      replicas: 1
      template: *pod
