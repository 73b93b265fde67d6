image: {repository: rarefed-aggregator, tag: "", pullPolicy: IfNotPresent}

# The names that sites dial, as NAME or NAME:PORT. They go into the certificate and invitations.
publicHosts: [localhost]

# A Secret with the keys `database-url` (PostgreSQL), `secret` (it encrypts the CA's key) and
# `admin-token`. Without one, the aggregator keeps SQLite and both secrets on a volume.
postgresSecret: ""

# With PostgreSQL, every replica after the first stands by.
replicas: 1

# For SQLite.
state: {size: 10Gi, storageClass: ""}

grpc:
  # TLS must reach the aggregator unopened, so this is a TCP service and never an HTTP route.
  service: {type: LoadBalancer, port: 7443, annotations: {}}

http:
  # A kubernetes.io/tls Secret. Without one, HTTP is plain inside the cluster, and the Ingress or
  # `kubectl port-forward` provides TLS.
  tlsSecret: ""

ingress: {enabled: false, className: "", host: "", tlsSecret: "", annotations: {}}

# `tokenSecret` has a viewer's API token under the key `token`.
serviceMonitor: {enabled: false, tokenSecret: ""}

networkPolicy:
  enabled: true
  # Who may reach HTTP. Add the namespaces of the ingress controller and of Prometheus.
  httpFrom: [{podSelector: {}}]
  databasePort: 5432

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 4Gi}

imagePullSecrets: []
nodeSelector: {}
tolerations: []
affinity: {}
