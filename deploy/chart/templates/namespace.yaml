{{- $namespace := include "objectset.namespace" . | quote }}
{{- if eq .Release.Namespace "default" }}
# Packed manifests live in another namespace, objectset-data, so that they outlive this one.
apiVersion: v1
kind: Namespace
metadata:
  name: objectset-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
{{- end }}
---
# GKE admits pods of this priority class only where a quota names it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: objectset-critical-pods
  namespace: {{ $namespace }}
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
