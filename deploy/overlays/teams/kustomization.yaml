# For clusters that teams share. docs/security.md has a team's set-up.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rendered.yaml
components:
- ../../image
