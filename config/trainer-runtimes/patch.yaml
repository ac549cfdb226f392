# Hands the TrainJobs of one runtime to this operator, which restarts them in place:
#   kubectl patch clustertrainingruntime torch-distributed --type merge --patch-file patch.yaml
spec:
  template:
    metadata:
      annotations:
        training.kubeflow.org/run-policy: |
          {"failurePolicy": {"restartStrategy": "InPlace", "rules": [
            {"action": "RestartJob", "ignoreBackoffLimit": true, "onPodConditions": [{"type": "DisruptionTarget"}]}]},
           "supervisor": {"autoPreload": true}}
    spec:
      managedBy: training.kubeflow.org/operator
