# The server alone, on an etcd that you run. Put its addresses below, and its CA with a client
# certificate into the Secret objectset-etcd-client (ca.crt, tls.crt, tls.key).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../server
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
            - {name: OBJECTSET_ISSUE_ETCD_CERTIFICATES, $patch: delete}
            - {name: OBJECTSET_ETCD_CAFILE, value: /etc/etcd/tls/ca.crt}
            - {name: OBJECTSET_ETCD_CERTFILE, value: /etc/etcd/tls/tls.crt}
            - {name: OBJECTSET_ETCD_KEYFILE, value: /etc/etcd/tls/tls.key}
            volumeMounts:
            - {name: etcd-client, mountPath: /etc/etcd/tls, readOnly: true}
          volumes:
          - name: etcd-client
            secret:
              secretName: objectset-etcd-client
