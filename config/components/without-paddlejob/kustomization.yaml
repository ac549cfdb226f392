# Leaves out the PaddleJob CRD. The operator skips a kind whose CRD is missing or another project's.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: CustomResourceDefinition, name: paddlejobs.kubeflow.org}
    patch: |
      $patch: delete
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata: {name: paddlejobs.kubeflow.org}
