# patch.yaml for every runtime, as a component of the kustomization that installs Trainer's runtimes.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {group: trainer.kubeflow.org, kind: "(Cluster)?TrainingRuntime"}
    patch: |
      apiVersion: trainer.kubeflow.org/v1alpha1
      kind: ClusterTrainingRuntime
      metadata: {name: any}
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
