# One member of etcd, for small clusters. The API pauses while it restarts, and only a backup outlasts its volume.
# Do not apply it over three members, which would lose their quorum.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rendered.yaml
components:
- ../../image
