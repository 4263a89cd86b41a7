{{- $namespace := include "objectset.namespace" . | quote }}
apiVersion: v1
kind: Service
metadata:
  name: objectset-apiserver
  namespace: {{ $namespace }}
  labels:
    app.kubernetes.io/name: objectset-apiserver
spec:
  selector:
    app.kubernetes.io/name: objectset-apiserver
  ports:
  - name: https
    port: 443
    targetPort: https
{{- if .Capabilities.APIVersions.Has (printf "%s/v1/ClusterExtension" .Values.apiGroup) }}
{{- fail (printf "OLM serves %s here. Install with --set apiGroup=objectset.operatorframework.io" .Values.apiGroup) }}
{{- end }}
{{- /* The server creates its APIService. One that Helm has made stays in the release, or an upgrade would delete it. */}}
{{- $found := lookup "apiregistration.k8s.io/v1" "APIService" "" (printf "v1.%s" .Values.apiGroup) }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) .Release.Name }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.{{ .Values.apiGroup }}
spec: {{ omit $found.spec "caBundle" | toJson }}
{{- end }}
