# Two replicas, on different nodes where possible, of which a drain leaves one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - disruption-budget.yaml
patches:
  - target: {kind: Deployment, name: training-operator}
    patch: |
      - {op: replace, path: /spec/replicas, value: 2}
      - op: add
        path: /spec/template/spec/topologySpreadConstraints
        value:
          - maxSkew: 1
            topologyKey: kubernetes.io/hostname
            whenUnsatisfiable: ScheduleAnyway
            labelSelector:
              matchLabels:
                control-plane: kubeflow-training-operator
