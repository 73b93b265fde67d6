{{- if .Values.api.tlsSecret }}
apiVersion: v1
kind: Service
metadata: {{- include "rarefed.metadata" . | nindent 2 }}
spec:
  selector: {{- include "rarefed.selector" . | nindent 4 }}
  ports: [{name: https, port: 8001}]
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "rarefed.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "rarefed.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- if and .Values.api.tlsSecret .Values.api.from }}
  ingress:
    - ports: [{port: 8001}]
      from: {{- toYaml .Values.api.from | nindent 8 }}
  {{- end }}
  egress:
    - {{ include "rarefed.dns" . }}
    {{- range .Values.networkPolicy.egressPorts }}
    - ports: [{port: {{ . }}}]
    {{- end }}
{{- end }}
