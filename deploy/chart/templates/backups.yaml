{{- if .Values.backups.enabled }}
{{- $namespace := include "objectset.namespace" . | quote }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: objectset-backups
  namespace: {{ $namespace }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  {{- include "objectset.claim" .Values.backups | nindent 2 }}
{{- range $command := list "backup" "restore" }}
{{- $mountsEtcdClient := and (eq $command "restore") $.Values.etcd.external.servers }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: objectset-{{ $command }}
  namespace: {{ $namespace }}
spec:
  {{- if eq $command "backup" }}
  # A backup fails while the store is refused, so a lost store pushes no good backup out.
  schedule: {{ quote $.Values.backups.schedule }}
  concurrencyPolicy: Forbid
  {{- else }}
  # It never runs by itself. To restore, create a Job from it.
  schedule: "@yearly"
  suspend: true
  {{- end }}
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          serviceAccountName: objectset-apiserver
          restartPolicy: Never
          {{- include "objectset.pod" (dict "values" $.Values "writes" true) | nindent 10 }}
          containers:
          - name: {{ $command }}
            image: {{ include "objectset.image" $ }}
            {{- if eq $command "backup" }}
            args: [backup, --file=/backups, --seal, --keep={{ int $.Values.backups.keep }}{{ range $.Values.backups.recipients }}, --recipient={{ . }}{{ end }}]
            {{- with include "objectset.groupEnv" $ }}
            env: {{- indent 12 . }}
            {{- end }}
            {{- else }}
            args: [restore, --file=/backups]
            env:
            {{- include "objectset.storeEnv" $ | nindent 12 }}
            {{- end }}
            resources:
              requests: {cpu: 100m, memory: 128Mi}
            {{- include "objectset.containerSecurity" $ | nindent 12 }}
            volumeMounts:
            - {name: backups, mountPath: /backups}
            {{- if $mountsEtcdClient }}
            - {name: etcd-client, mountPath: /etc/etcd/tls, readOnly: true}
            {{- end }}
          volumes:
          - name: backups
            persistentVolumeClaim:
              claimName: objectset-backups
          {{- if $mountsEtcdClient }}
          - name: etcd-client
            secret:
              secretName: {{ quote $.Values.etcd.external.secretName }}
          {{- end }}
{{- end }}
{{- end }}
