{{- $name := include "training-operator.name" . }}
{{- $kinds := include "training-operator.kinds" . | fromJsonArray }}
{{- $outsideMesh := dict "sidecar.istio.io/inject" "false" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "training-operator.selector" . | nindent 4 }}
    {{- include "training-operator.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "training-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "training-operator.selector" . | fromYaml) (.Values.podLabels | default dict) $outsideMesh (dict "istio.io/dataplane-mode" "none") (include "training-operator.labels" . | fromYaml) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) (.Values.podAnnotations | default dict) $outsideMesh | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 10
      {{- include "training-operator.podSettings" . | trim | nindent 6 }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml .Values.topologySpreadConstraints | nindent 8 }}
      {{- else if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "training-operator.selector" . | nindent 14 }}
      {{- end }}
      {{- with .Values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: training-operator
          image: {{ include "training-operator.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/manager]
          args:
            - --leader-elect
            {{- if ne (toString (.Values.supervisor).enabled) "false" }}
            - --supervisor-image=self
            {{- end }}
            {{- if ne $name "training-operator" }}
            - --leader-election-id={{ include "training-operator.lease" . }}
            - --webhook-service-name={{ $name }}
            - --webhook-secret-name={{ include "training-operator.secret" . }}
            {{- end }}
            {{- if ne (include "training-operator.clusterName" .) "training-operator" }}
            - --webhook-configuration-name={{ include "training-operator.webhookConfiguration" . }}
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- if lt (len $kinds) 6 }}
            {{- range $kinds }}
            - --enable-scheme={{ . }}
            {{- end }}
            {{- end }}
            {{- if .Values.kinds.jobset }}
            - --jobsets={{ if $kinds }}on{{ else }}only{{ end }}
            {{- end }}
            {{- if eq (toString .Values.mpiJobVersion) "v2beta1" }}
            - --mpijob-version=v2beta1
            {{- end }}
            {{- if (.Values.kueue).enabled }}
            - --kueue
            {{- if .Values.kueue.manageJobsWithoutQueueName }}
            - --kueue-manage-jobs-without-queue-name
            {{- end }}
            {{- with .Values.kueue.namespaceSelector }}
            - {{ printf "--kueue-namespace-selector=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.gangSchedulerName }}
            - {{ printf "--gang-scheduler-name=%s" . | quote }}
            {{- end }}
            {{- with .Values.defaultRunPolicy }}
            {{- /* Kubernetes would fill in $(NAME). */}}
            - {{ toJson . | replace "$" "$$" | printf "--default-run-policy=%s" | quote }}
            {{- end }}
            {{- if and (hasKey .Values "nodeFaultSigns") (ne (join "," .Values.nodeFaultSigns) "defaults") }}
            - {{ join "," .Values.nodeFaultSigns | printf "--node-fault-signs=%s" | quote }}
            {{- end }}
            {{- if .Values.agent.enabled }}
            - --agent-image=self
            {{- end }}
            {{- if not .Values.webhook.enabled }}
            - --webhook=off
            {{- else }}
            - --webhook-lease-seconds={{ int .Values.webhook.leaseSeconds }}
            {{- if .Values.certManager.enabled }}
            - --cert-source=external
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: MY_POD_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: MY_POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
            initialDelaySeconds: 1
            periodSeconds: 2
            timeoutSeconds: 3
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
            {{- /* As a default value, Helm would merge the limit with a larger request. */}}
            {{- if deepEqual . (dict "requests" (dict "cpu" "100m" "memory" "64Mi")) }}
            limits: {memory: 1Gi}
            {{- end }}
          {{- end }}
          {{- with .Values.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
