# An ordinary Trainer script shows its progress, is restarted if it hangs, and goes on from its snapshots.
#   kubectl create configmap transformers-code --from-file fine_tune.py
#   kubectl apply -f fine-tune.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fine-tune
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: fine-tune
spec:
  nprocPerNode: "1"
  runPolicy:
    supervisor:
      stall: {afterSeconds: 300, action: Restart}
      snapshots: {path: /output}
    failurePolicy:
      restartStrategy: InPlace
      nodeLostAfterSeconds: 20
      forceDeleteAfterSeconds: 5
      rules:
        - action: RestartJob
          ignoreBackoffLimit: true
          onPodConditions: [{type: DisruptionTarget}]
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
              command:
                - sh
                - -c
                - pip install --quiet 'transformers>=5.4' accelerate && torchrun /code/fine_tune.py --steps=1000 --output=/output
              volumeMounts:
                - {name: code, mountPath: /code}
                - {name: output, mountPath: /output}
          volumes:
            - {name: code, configMap: {name: transformers-code}}
            - {name: output, persistentVolumeClaim: {claimName: fine-tune}}
    Worker:
      replicas: 1
      template: *pod
