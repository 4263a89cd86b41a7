# Made from deploy/chart by deploy/render. Do not edit.
---
# Source: objectset-apiserver/templates/namespace.yaml
# Packed manifests live in another namespace, objectset-data, so that they outlive this one.
apiVersion: v1
kind: Namespace
metadata:
  name: objectset-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Source: objectset-apiserver/templates/namespace.yaml
# GKE admits pods of this priority class only where a quota names it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: objectset-critical-pods
  namespace: "objectset-system"
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
---
# Source: objectset-apiserver/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: objectset-apiserver
  namespace: "objectset-system"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: objectset-apiserver
---
# Source: objectset-apiserver/templates/etcd.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: objectset-etcd
  namespace: "objectset-system"
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: objectset-etcd
---
# Source: objectset-apiserver/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: objectset-apiserver
  namespace: "objectset-system"
---
# Source: objectset-apiserver/templates/rbac.yaml
# Bound to nobody, and not part of "view": a revision may hold Secrets inline.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: objectset-viewer
  labels:
    app.kubernetes.io/name: objectset-apiserver
rules:
- apiGroups: [objectset.operatorframework.io]
  resources: [clusterobjectdeployments, clusterobjectsets]
  verbs: [get, list, watch]
# Without this, a reader sees only the records of the ServiceAccounts that they may impersonate.
- apiGroups: [objectset.operatorframework.io]
  resources: [clusterobjectdeployments/all, clusterobjectsets/all]
  verbs: [get]
---
# Source: objectset-apiserver/templates/rbac.yaml
# Bind this to Prometheus.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: objectset-metrics-reader
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
# Source: objectset-apiserver/templates/rbac.yaml
# Safe to bind to a team, unless the server runs with --require-service-account=false.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: objectset-team
  labels:
    app.kubernetes.io/name: objectset-apiserver
rules:
- apiGroups: [objectset.operatorframework.io]
  resources: [clusterobjectdeployments, clusterobjectsets]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Source: objectset-apiserver/templates/rbac.yaml
# Bind this, beside a role that may patch deployments, to those who decide about one with approval: Manual.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: objectset-approver
  labels:
    app.kubernetes.io/name: objectset-apiserver
rules:
- apiGroups: [objectset.operatorframework.io]
  resources: [clusterobjectdeployments]
  verbs: [approve]
---
# Source: objectset-apiserver/templates/rbac.yaml
# The controllers install whatever a revision holds, RBAC included, so no smaller role would do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: objectset-apiserver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-admin
subjects:
- kind: ServiceAccount
  name: objectset-apiserver
  namespace: "objectset-system"
---
# Source: objectset-apiserver/templates/etcd.yaml
apiVersion: v1
kind: Service
metadata:
  name: objectset-etcd
  namespace: "objectset-system"
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: objectset-etcd
  ports:
  - {name: client, port: 2379}
  - {name: peer, port: 2380}
---
# Source: objectset-apiserver/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: objectset-apiserver
  namespace: "objectset-system"
  labels:
    app.kubernetes.io/name: objectset-apiserver
spec:
  selector:
    app.kubernetes.io/name: objectset-apiserver
  ports:
  - name: https
    port: 443
    targetPort: https
---
# Source: objectset-apiserver/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: objectset-apiserver
  namespace: "objectset-system"
spec:
  # While no replica answers, no namespace in the cluster finishes deleting.
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: objectset-apiserver
  template:
    metadata:
      labels:
        app.kubernetes.io/name: objectset-apiserver
    spec:
      serviceAccountName: objectset-apiserver
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: objectset-apiserver
      containers:
      - name: server
        image: "objectset-apiserver:0.1.1"
        args:
        - serve
        - --bind-address=0.0.0.0
        # The control plane of a private GKE cluster reaches only ports 443 and 10250 of a pod.
        - --secure-port=10250
        - --api-service-owner=objectset-apiserver
        - --shutdown-delay-duration=5s
        - --logging-format=json
        # What `backup`, `restore` and `recover` need as well is in the environment, where `kubectl exec` finds it.
        env:
        - name: OBJECTSET_ETCD_SERVERS
          value: "https://objectset-etcd-0.objectset-etcd.objectset-system.svc:2379,https://objectset-etcd-1.objectset-etcd.objectset-system.svc:2379,https://objectset-etcd-2.objectset-etcd.objectset-system.svc:2379"
        - {name: OBJECTSET_ISSUE_ETCD_CERTIFICATES, value: "true"}
        - {name: OBJECTSET_API_GROUP, value: "objectset.operatorframework.io"}
        ports:
        - name: https
          containerPort: 10250
        startupProbe:
          httpGet: {scheme: HTTPS, port: https, path: /livez}
          periodSeconds: 2
          failureThreshold: 150
        livenessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /livez}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 5
        resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"128Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
---
# Source: objectset-apiserver/templates/etcd.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: objectset-etcd
  namespace: "objectset-system"
spec:
  replicas: 3
  serviceName: objectset-etcd
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: objectset-etcd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: objectset-etcd
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: objectset-etcd
      initContainers:
      - name: copy-supervisor
        image: "objectset-apiserver:0.1.1"
        args: [copy-to, /opt/supervisor/objectset-apiserver]
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - {name: supervisor, mountPath: /opt/supervisor}
      containers:
      - name: etcd
        image: "registry.k8s.io/etcd:3.6.14-0"
        # The supervisor gets a member that has no data into the cluster, and then runs etcd.
        command: [/opt/supervisor/objectset-apiserver, etcd-member]
        args:
        - --readiness-address=0.0.0.0:2382
        - --logging-format=json
        - --
        - etcd
        - --logger=zap
        - --name=$(POD_NAME)
        - --data-dir=/var/lib/etcd/data
        - --listen-client-urls=https://0.0.0.0:2379
        - --listen-peer-urls=https://0.0.0.0:2380
        - --listen-metrics-urls=http://0.0.0.0:2381
        - --advertise-client-urls=https://$(POD_NAME).objectset-etcd.objectset-system.svc:2379
        - --initial-advertise-peer-urls=https://$(POD_NAME).objectset-etcd.objectset-system.svc:2380
        - --initial-cluster=objectset-etcd-0=https://objectset-etcd-0.objectset-etcd.objectset-system.svc:2380,objectset-etcd-1=https://objectset-etcd-1.objectset-etcd.objectset-system.svc:2380,objectset-etcd-2=https://objectset-etcd-2.objectset-etcd.objectset-system.svc:2380
        - --client-cert-auth
        - --trusted-ca-file=/etc/etcd/tls/ca.crt
        - --cert-file=/etc/etcd/tls/tls.crt
        - --key-file=/etc/etcd/tls/tls.key
        - --peer-client-cert-auth
        - --peer-trusted-ca-file=/etc/etcd/tls/ca.crt
        - --peer-cert-file=/etc/etcd/tls/tls.crt
        - --peer-key-file=/etc/etcd/tls/tls.key
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: OBJECTSET_ETCD_SERVERS
          value: "https://objectset-etcd-0.objectset-etcd.objectset-system.svc:2379,https://objectset-etcd-1.objectset-etcd.objectset-system.svc:2379,https://objectset-etcd-2.objectset-etcd.objectset-system.svc:2379"
        # For `kubectl exec … -- etcdctl`.
        - {name: ETCDCTL_ENDPOINTS, value: "https://127.0.0.1:2379"}
        - {name: ETCDCTL_CACERT, value: /etc/etcd/tls/ca.crt}
        - {name: ETCDCTL_CERT, value: /etc/etcd/tls/tls.crt}
        - {name: ETCDCTL_KEY, value: /etc/etcd/tls/tls.key}
        ports:
        - {name: client, containerPort: 2379}
        - {name: peer, containerPort: 2380}
        - {name: metrics, containerPort: 2381}
        - {name: readiness, containerPort: 2382}
        readinessProbe:
          httpGet: {port: readiness, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 5
        resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - {name: data, mountPath: /var/lib/etcd}
        - {name: tls, mountPath: /etc/etcd/tls, readOnly: true}
        - {name: supervisor, mountPath: /opt/supervisor, readOnly: true}
      volumes:
      - name: supervisor
        emptyDir: {}
      # The server makes this Secret before it dials etcd. Until then the pods wait.
      - name: tls
        secret:
          secretName: objectset-etcd-tls
          defaultMode: 0440
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests:
          storage: 8Gi
