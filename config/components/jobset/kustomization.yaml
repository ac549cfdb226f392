# Runs the JobSets that name this operator, and so the TrainJobs whose runtime does. JobSet must be installed.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - user-roles.yaml
patches:
  - path: rights.yaml
    target: {kind: ClusterRole, name: training-operator}
  - target: {kind: Deployment, name: training-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --jobsets=on}
