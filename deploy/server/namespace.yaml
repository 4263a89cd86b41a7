# Packed manifests live in another namespace, objectset-data, so that they outlive this one.
apiVersion: v1
kind: Namespace
metadata:
  name: objectset-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
