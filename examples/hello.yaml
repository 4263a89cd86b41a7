# Three objects in three phases. The rollout is done when the Deployment is available.
apiVersion: olm.operatorframework.io/v1
kind: ClusterObjectDeployment
metadata:
  name: hello
spec:
  template:
    spec:
      collisionProtection: Prevent
      phases:
      - name: namespaces
        objects:
        - object:
            apiVersion: v1
            kind: Namespace
            metadata: {name: hello}
      - name: configuration
        objects:
        - object:
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: greeting, namespace: hello}
            data: {text: hi}
      - name: deploy
        objects:
        - object:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: hello, namespace: hello}
            spec:
              selector:
                matchLabels: {app: hello}
              template:
                metadata:
                  labels: {app: hello}
                spec:
                  containers:
                  - name: web
                    image: nginx:1.29
                    envFrom:
                    - configMapRef: {name: greeting}
      progressionProbes:
      - selector:
          type: GroupKind
          groupKind: {group: apps, kind: Deployment}
        assertions:
        - type: ConditionEqual
          conditionEqual: {type: Available, status: "True"}
