image: {repository: rarefed-node, tag: "", pullPolicy: IfNotPresent}

# A Secret with the site's invitation under the key `invitation`. It can be deleted once used.
invitationSecret: rarefed-invitation

# The site file, as text. A table on the data volume is under /data.
siteFile: |
  source: /data/patients.csv

data:
  # A PersistentVolumeClaim with the table. It is mounted read-only.
  claim: ""
  # For a SQL source: a Secret with the database's password under the key `password`.
  sqlSecret: ""

# The node's identity, ledger, snapshots and models.
state: {size: 10Gi, storageClass: ""}

# An HTTP CONNECT proxy to the aggregator, as a URL.
proxy: ""

# GPUs to ask for. Also use an image built for CUDA, and put `device: cuda` in the site file.
gpu: 0

api:
  # The operator's API and page stay on the pod's loopback, for `kubectl port-forward`. With a
  # kubernetes.io/tls Secret here they get a Service, open to the peers under `from`.
  tlsSecret: ""
  from: []

networkPolicy:
  enabled: true
  # The aggregator's or the proxy's port, and a SQL source's.
  egressPorts: [7443]

resources:
  requests: {cpu: "1", memory: 512Mi}
  limits: {memory: 8Gi}

imagePullSecrets: []
nodeSelector: {}
tolerations: []
affinity: {}
