# The objects go into the release's namespace. If that is "default", the chart makes objectset-system for them.

image:
  repository: localhost/objectset-apiserver
  # Empty means the chart's appVersion.
  tag: ""
imagePullSecrets: []

# Beside OLM v1, use another one, such as objectset.operatorframework.io.
apiGroup: olm.operatorframework.io
# With false, whoever may write a deployment is a cluster administrator, and every reader sees all of them.
requireServiceAccount: true
# Leaves each pod's user and group for OpenShift to assign.
openshift: false
# For all pods.
nodeSelector: {}
tolerations: []

server:
  replicas: 2
  # More flags for `objectset-apiserver serve`.
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

etcd:
  # 1 or 3. An upgrade may raise it, but not lower it.
  members: 3
  image: registry.k8s.io/etcd:3.6.14-0
  # More flags for etcd, such as --quota-backend-bytes=4294967296.
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  storage: 8Gi
  # Empty means the cluster's default.
  storageClassName: ""
  external:
    # The URLs of an etcd that you run. With any, the chart runs none.
    servers: []
    # The Secret with ca.crt, tls.crt and tls.key for it.
    secretName: objectset-etcd-client

backups:
  enabled: false
  schedule: 17 * * * *
  keep: 48
  # Public keys from `age-keygen -pq` that open the backups too, for copies that must outlast the cluster and its key.
  recipients: []
  storage: 8Gi
  storageClassName: ""
