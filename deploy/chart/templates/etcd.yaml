{{- if not .Values.etcd.external.servers }}
{{- $namespace := include "objectset.namespace" . | quote }}
{{- $domain := include "objectset.etcdDomain" . }}
{{- $peers := list }}
{{- range until (int .Values.etcd.members) }}
{{- $peers = append $peers (printf "objectset-etcd-%d=https://objectset-etcd-%d.%s:2380" . . $domain) }}
{{- end }}
{{- with lookup "apps/v1" "StatefulSet" (include "objectset.namespace" .) "objectset-etcd" }}
{{- if gt (int .spec.replicas) (len $peers) }}
{{- fail "etcd.members cannot be lowered, since etcd would lose its quorum: back up, reinstall and restore" }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: objectset-etcd
  namespace: {{ $namespace }}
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
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: objectset-etcd
  namespace: {{ $namespace }}
spec:
  replicas: {{ .Values.etcd.members }}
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
      {{- include "objectset.pod" (dict "values" $.Values "writes" true) | nindent 6 }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: objectset-etcd
      initContainers:
      - name: copy-supervisor
        image: {{ include "objectset.image" $ }}
        args: [copy-to, /opt/supervisor/objectset-apiserver]
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        {{- include "objectset.containerSecurity" $ | nindent 8 }}
        volumeMounts:
        - {name: supervisor, mountPath: /opt/supervisor}
      containers:
      - name: etcd
        image: {{ quote .Values.etcd.image }}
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
        - --advertise-client-urls=https://$(POD_NAME).{{ $domain }}:2379
        - --initial-advertise-peer-urls=https://$(POD_NAME).{{ $domain }}:2380
        - --initial-cluster={{ join "," $peers }}
        - --client-cert-auth
        - --trusted-ca-file=/etc/etcd/tls/ca.crt
        - --cert-file=/etc/etcd/tls/tls.crt
        - --key-file=/etc/etcd/tls/tls.key
        - --peer-client-cert-auth
        - --peer-trusted-ca-file=/etc/etcd/tls/ca.crt
        - --peer-cert-file=/etc/etcd/tls/tls.crt
        - --peer-key-file=/etc/etcd/tls/tls.key
        {{- range .Values.etcd.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: OBJECTSET_ETCD_SERVERS
          value: {{ include "objectset.etcdServers" . }}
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
        resources: {{ toJson .Values.etcd.resources }}
        {{- include "objectset.containerSecurity" $ | nindent 8 }}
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
      {{- include "objectset.claim" .Values.etcd | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: objectset-etcd
  namespace: {{ $namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: objectset-etcd
{{- end }}
