# For OpenShift, which runs OLM, and assigns each pod its user and group.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rendered.yaml
components:
- ../../image
