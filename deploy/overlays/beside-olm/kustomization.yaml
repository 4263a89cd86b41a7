# For clusters that run OLM v1, whose CRDs an APIService for olm.operatorframework.io/v1 would hide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rendered.yaml
components:
- ../../image
