# For clusters that run OLM v1, whose CRDs an APIService for olm.operatorframework.io/v1 would hide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../server
- ../../etcd
patches:
- target: {kind: APIService}
  patch: |
    - {op: replace, path: /metadata/name, value: v1.objectset.operatorframework.io}
    - {op: replace, path: /spec/group, value: objectset.operatorframework.io}
- target: {kind: ClusterRole, name: objectset-viewer}
  patch: |
    - {op: replace, path: /rules/0/apiGroups/0, value: objectset.operatorframework.io}
- target: {kind: Deployment}
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/env/-
      value: {name: OBJECTSET_API_GROUP, value: objectset.operatorframework.io}
