{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "rarefed.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "rarefed.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      {{- if .Values.http.tlsSecret }}
      scheme: https
      tlsConfig: {serverName: {{ regexReplaceAll ":[0-9]+$" (first .Values.publicHosts) "" | quote }}}
      {{- end }}
      authorization:
        credentials:
          name: {{ required "serviceMonitor.tokenSecret is needed" .Values.serviceMonitor.tokenSecret | quote }}
          key: token
{{- end }}
