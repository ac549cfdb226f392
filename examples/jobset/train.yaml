# A plain JobSet: one pod prepares the claim, and then two train and restart in place.
# The operator needs the chart's kinds.jobset, or the component jobset.
#   kubectl create configmap jobset-code --from-file ../pytorch/train.py
#   kubectl apply -f train.yaml
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  annotations:
    training.kubeflow.org/run-policy: '{"failurePolicy": {"restartStrategy": "InPlace"}}'
spec:
  managedBy: training.kubeflow.org/operator
  volumeClaimPolicies:
    - templates:
        - metadata: {name: work}
          spec:
            accessModes: [ReadWriteMany]
            resources:
              requests: {storage: 1Gi}
  replicatedJobs:
    - name: prepare
      template:
        spec:
          template:
            spec:
              containers:
                - name: prepare
                  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
                  command: [mkdir, /work/checkpoints]
                  volumeMounts:
                    - {name: work, mountPath: /work}
    - name: node
      dependsOn: [{name: prepare, status: Complete}]
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              containers:
                - name: node
                  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
                  command:
                    - torchrun
                    - --nnodes=2
                    - --node-rank=$(JOB_COMPLETION_INDEX)
                    - --master-addr=train-node-0-0.train
                    - /code/train.py
                    - --checkpoint=/work/checkpoints/latest
                  ports: [{containerPort: 29500}]
                  volumeMounts:
                    - {name: code, mountPath: /code}
                    - {name: work, mountPath: /work}
              volumes:
                - {name: code, configMap: {name: jobset-code}}
