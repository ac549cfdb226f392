# Serves MPIJob as the MPI Operator's kubeflow.org/v2beta1, over SSH, in place of v1.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: mpijobs.yaml
  - path: rights.yaml
    target: {kind: ClusterRole, name: training-operator}
  - target: {kind: Deployment, name: training-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --mpijob-version=v2beta1}
