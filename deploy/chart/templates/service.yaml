{{- $namespace := include "objectset.namespace" . | quote }}
apiVersion: v1
kind: Service
metadata:
  name: objectset-apiserver
  namespace: {{ $namespace }}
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
# The server fills in caBundle, and keeps it current.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.{{ .Values.apiGroup }}
spec:
  group: {{ .Values.apiGroup }}
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 100
  service:
    name: objectset-apiserver
    namespace: {{ $namespace }}
    port: 443
