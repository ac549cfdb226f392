apiVersion: v1
kind: Pod
metadata:
  name: {{ include "training-operator.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    sidecar.istio.io/inject: "false"
    {{- include "training-operator.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "training-operator.name" . }}-test
  {{- include "training-operator.podSettings" . | trim | nindent 2 }}
  containers:
    - name: doctor
      image: {{ include "training-operator.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [/manager]
      args:
        - doctor
        - --namespace={{ .Release.Namespace }}
        - --deployment={{ include "training-operator.name" . }}
        - --wait=60s
      {{- with .Values.resources }}
      resources:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.securityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
