{{- $resources := deepCopy .Values.resources }}
{{- if .Values.gpu }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .Values.gpu)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "rarefed.metadata" . | nindent 2 }}
spec:
  # A site has one identity, so it has one node at a time.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "rarefed.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rarefed.selector" . | nindent 8 }}
    spec:
      {{- include "rarefed.pod" . | nindent 6 }}
      containers:
        - name: node
          {{- include "rarefed.container" . | nindent 10 }}
          args:
            - node
            - serve
            - /site/site.yaml
            - --join-file=/invitation/invitation
            {{- with .Values.proxy }}
            - {{ printf "--proxy=%s" . | quote }}
            {{- end }}
            {{- if .Values.api.tlsSecret }}
            - --http-host=0.0.0.0
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
          {{- with .Values.data.sqlSecret }}
          env:
            - name: RAREFED_SOURCE_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ . | quote }}, key: password}
          {{- end }}
          readinessProbe:
            exec: {command: [rarefed, probe]}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [rarefed, probe, --alive]}
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{- toYaml $resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            - {name: site, mountPath: /site, readOnly: true}
            - {name: invitation, mountPath: /invitation, readOnly: true}
            {{- if .Values.data.claim }}
            - {name: data, mountPath: /data, readOnly: true}
            {{- end }}
            {{- if .Values.api.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: {{ include "rarefed.name" . }}}}
        - {name: tmp, emptyDir: {}}
        - {name: site, configMap: {name: {{ include "rarefed.name" . }}}}
        - {name: invitation, secret: {secretName: {{ .Values.invitationSecret | quote }}, optional: true}}
        {{- with .Values.data.claim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ . | quote }}, readOnly: true}}
        {{- end }}
        {{- with .Values.api.tlsSecret }}
        - {name: tls, secret: {secretName: {{ . | quote }}}}
        {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "rarefed.metadata" . | nindent 2 }}
data:
  site.yaml: {{ .Values.siteFile | toJson }}
---
{{ include "rarefed.stateClaim" . }}
