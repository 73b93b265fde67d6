{{- $postgres := .Values.postgresSecret }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.http.tlsSecret) }}
{{- if and (not $postgres) (gt (int .Values.replicas) 1) }}
{{- fail "A standby replica needs PostgreSQL: set postgresSecret." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "rarefed.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $postgres }}
  # A new pod is ready as a standby, and takes over when the old leader goes.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "rarefed.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rarefed.selector" . | nindent 8 }}
    spec:
      {{- include "rarefed.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "rarefed.selector" . | nindent 14 }}
      containers:
        - name: aggregator
          {{- include "rarefed.container" . | nindent 10 }}
          args:
            - aggregator
            - serve
            - --http-host=0.0.0.0
            {{- range .Values.publicHosts }}
            - {{ printf "--public-host=%s" (ternary . (printf "%s:%d" . (int $.Values.grpc.service.port)) (regexMatch ":[0-9]+$" .)) | quote }}
            {{- end }}
            {{- if .Values.http.tlsSecret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- else }}
            - --behind-proxy
            {{- end }}
          {{- if $postgres }}
          env:
            - name: RAREFED_REPLICA_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- range $name, $key := dict "DATABASE" "database-url" "SECRET" "secret" "ADMIN_TOKEN" "admin-token" }}
            - name: RAREFED_{{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ $postgres | quote }}, key: {{ $key }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8000, scheme: {{ $scheme }}}
            initialDelaySeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.http.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          {{- if $postgres }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ include "rarefed.name" . }}}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.http.tlsSecret }}
        - {name: tls, secret: {secretName: {{ . | quote }}}}
        {{- end }}
{{- if not $postgres }}
---
{{ include "rarefed.stateClaim" . }}
{{- end }}
