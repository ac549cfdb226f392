apiVersion: apps/v1
kind: Deployment
metadata:
  name: training-operator
  labels:
    control-plane: kubeflow-training-operator
spec:
  replicas: 1
  selector:
    matchLabels:
      control-plane: kubeflow-training-operator
  template:
    metadata:
      # The API server and supervisors call from outside any mesh. Only the label also keeps
      # the pod's creation from depending on Istio's injector.
      labels:
        control-plane: kubeflow-training-operator
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: "false"
      annotations:
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: training-operator
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: training-operator
          image: training-operator:0.1.0
          imagePullPolicy: IfNotPresent
          command: [/manager]
          args:
            - --leader-elect
            - --supervisor-image=self
          env:
            - name: MY_POD_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: MY_POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
            - {name: webhook-server, containerPort: 9443, protocol: TCP}
            - {name: supervisors, containerPort: 9444, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            initialDelaySeconds: 15
            periodSeconds: 20
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            # Stated, so that it replaces the 10 s of an upstream Deployment under any kind of apply.
            initialDelaySeconds: 1
            periodSeconds: 2
            timeoutSeconds: 3
          # docs/performance.md derives these.
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
