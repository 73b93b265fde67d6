apiVersion: v1
kind: Service
metadata: {{- include "rarefed.metadata" . | nindent 2 }}
spec:
  selector: {{- include "rarefed.selector" . | nindent 4 }}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rarefed.name" . }}-grpc
  labels: {{- include "rarefed.selector" . | nindent 4 }}
  annotations: {{- toYaml .Values.grpc.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.grpc.service.type }}
  selector: {{- include "rarefed.selector" . | nindent 4 }}
  ports: [{name: tls, protocol: TCP, port: {{ .Values.grpc.service.port }}, targetPort: grpc}]
{{- if .Values.ingress.enabled }}
{{- $host := required "ingress.host is needed" .Values.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "rarefed.metadata" . | nindent 2 }}
  annotations: {{- toYaml .Values.ingress.annotations | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  tls:
    - hosts: [{{ $host | quote }}]
      secretName: {{ required "ingress.tlsSecret is needed: tokens must not travel in the clear" .Values.ingress.tlsSecret | quote }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "rarefed.name" . }}, port: {name: http}}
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
  ingress:
    - ports: [{port: 7443}]
    - ports: [{port: 8000}]
      from: [{podSelector: {matchLabels: {{ include "rarefed.selector" . | fromYaml | toJson }}}}]
    {{- with .Values.networkPolicy.httpFrom }}
    - ports: [{port: 8000}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- if .Values.postgresSecret }}
  egress:
    - {{ include "rarefed.dns" . }}
    - ports: [{port: {{ .Values.networkPolicy.databasePort }}}]
    - ports: [{port: 7443}, {port: 8000}]
      to: [{podSelector: {matchLabels: {{ include "rarefed.selector" . | fromYaml | toJson }}}}]
  {{- end }}
{{- end }}
