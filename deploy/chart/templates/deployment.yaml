{{- $namespace := include "objectset.namespace" . | quote }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: objectset-apiserver
  namespace: {{ $namespace }}
spec:
  # While no replica answers, no namespace in the cluster finishes deleting.
  replicas: {{ .Values.server.replicas }}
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
      {{- include "objectset.pod" (dict "values" $.Values "writes" false) | nindent 6 }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: objectset-apiserver
      containers:
      - name: server
        image: {{ include "objectset.image" $ }}
        args:
        - serve
        - --bind-address=0.0.0.0
        # The control plane of a private GKE cluster reaches only ports 443 and 10250 of a pod.
        - --secure-port=10250
        - --api-service-owner=objectset-apiserver
        - --shutdown-delay-duration=5s
        - --logging-format=json
        {{- if not .Values.requireServiceAccount }}
        - --require-service-account=false
        {{- end }}
        {{- range .Values.server.extraArgs }}
        - {{ quote . }}
        {{- end }}
        # What `backup`, `restore` and `recover` need as well is in the environment, where `kubectl exec` finds it.
        env:
        {{- include "objectset.storeEnv" . | nindent 8 }}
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
        resources: {{ toJson .Values.server.resources }}
        {{- include "objectset.containerSecurity" $ | nindent 8 }}
        {{- if .Values.etcd.external.servers }}
        volumeMounts:
        - {name: etcd-client, mountPath: /etc/etcd/tls, readOnly: true}
      volumes:
      - name: etcd-client
        secret:
          secretName: {{ quote .Values.etcd.external.secretName }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: objectset-apiserver
  namespace: {{ $namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: objectset-apiserver
