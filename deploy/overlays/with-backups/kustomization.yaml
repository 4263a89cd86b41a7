# The server and its etcd, with a backup every hour.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rendered.yaml
components:
- ../../image
