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
- apiGroups: [olm.operatorframework.io]
  resources: [clusterobjectdeployments, clusterobjectsets]
  verbs: [get, list, watch]
# Without this, a reader sees only the records of the ServiceAccounts that they may impersonate.
- apiGroups: [olm.operatorframework.io]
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
- apiGroups: [olm.operatorframework.io]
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
- apiGroups: [olm.operatorframework.io]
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
        runAsUser: 65532
        runAsGroup: 65532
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
          value: "https://etcd.example.com:2379"
        - {name: OBJECTSET_ETCD_CAFILE, value: /etc/etcd/tls/ca.crt}
        - {name: OBJECTSET_ETCD_CERTFILE, value: /etc/etcd/tls/tls.crt}
        - {name: OBJECTSET_ETCD_KEYFILE, value: /etc/etcd/tls/tls.key}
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
        volumeMounts:
        - {name: etcd-client, mountPath: /etc/etcd/tls, readOnly: true}
      volumes:
      - name: etcd-client
        secret:
          secretName: "objectset-etcd-client"
