{{- $namespace := include "objectset.namespace" . | quote }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: objectset-apiserver
  namespace: {{ $namespace }}
---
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
  namespace: {{ $namespace }}
---
# Bound to nobody, and not part of "view": a revision may hold Secrets inline.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: objectset-viewer
  labels:
    app.kubernetes.io/name: objectset-apiserver
rules:
- apiGroups: [{{ .Values.apiGroup }}]
  resources: [clusterobjectdeployments, clusterobjectsets]
  verbs: [get, list, watch]
# Without this, a reader sees only the records of the ServiceAccounts that they may impersonate.
- apiGroups: [{{ .Values.apiGroup }}]
  resources: [clusterobjectdeployments/all, clusterobjectsets/all]
  verbs: [get]
---
# Bind this to Prometheus.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: objectset-metrics-reader
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
# Safe to bind to a team, unless the server runs with --require-service-account=false.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: objectset-team
  labels:
    app.kubernetes.io/name: objectset-apiserver
rules:
- apiGroups: [{{ .Values.apiGroup }}]
  resources: [clusterobjectdeployments, clusterobjectsets]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Bind this, beside a role that may patch deployments, to those who decide about one with approval: Manual.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: objectset-approver
  labels:
    app.kubernetes.io/name: objectset-apiserver
rules:
- apiGroups: [{{ .Values.apiGroup }}]
  resources: [clusterobjectdeployments]
  verbs: [approve]
