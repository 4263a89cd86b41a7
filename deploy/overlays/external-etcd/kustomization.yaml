# The server alone, on an etcd that you run. Put its addresses below, and its CA with a client
# certificate into the Secret objectset-etcd-client (ca.crt, tls.crt, tls.key).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rendered.yaml
components:
- ../../image
patches:
- patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: objectset-apiserver
      namespace: objectset-system
    spec:
      template:
        spec:
          containers:
          - name: server
            env:
            - {name: OBJECTSET_ETCD_SERVERS, value: "https://etcd.example.com:2379"}
