# Rules for Prometheus. With its operator, this is the spec of a PrometheusRule.
groups:
- name: objectset-apiserver
  rules:
  - alert: ObjectSetServerAbsent
    expr: absent(objectset_store_available)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica is scraped. If none runs, no namespace in the cluster finishes deleting.
  - alert: ObjectSetStoreRefused
    expr: objectset_store_refused == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: etcd holds the wrong store, or its key is missing. The API's 503 has the remedy.
  - alert: ObjectSetStoreUnavailable
    expr: objectset_store_available == 0 unless objectset_store_refused == 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: This replica cannot use etcd, and answers every read and write with 503.
  - alert: ObjectSetAdmissionUnread
    expr: objectset_admission_ready == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: This replica cannot read the cluster's webhooks or admission policies, and answers writes with 503. Its log says why.
  - alert: ObjectSetNoLeader
    expr: sum(objectset_controller_leader) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica runs the controllers, so nothing is rolled out or repaired.
  - alert: ObjectSetRecordDamaged
    expr: objectset_damaged_records > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: A group stands still, and backups fail, until its record is repaired.
  - alert: ObjectSetStoreNotSealed
    expr: max(objectset_store_sealed) == 0 unless max(objectset_store_available) == 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: The records are not all sealed with the newest key. The leader's log says what holds that up.
  - alert: ObjectSetEtcdFillingUp
    expr: objectset_etcd_used_bytes / (objectset_etcd_usable_bytes > 0) > 0.8
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: etcd will soon refuse new revisions. Delete some, or raise its quota.
  - alert: ObjectSetQuotaFillingUp
    expr: objectset_store_weight_bytes / objectset_store_quota_bytes > 0.9
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The server will soon refuse new revisions. Delete some, or raise --store-quota and its memory.
  - alert: ObjectSetRequestsFailing
    expr: sum(rate(objectset_requests_total{code=~"5.."}[5m])) / sum(rate(objectset_requests_total[5m])) > 0.05
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: More than one request in twenty fails on the server's side.
  - alert: ObjectSetRolloutStuck
    expr: objectset_sets{reason=~"ProgressDeadlineExceeded|ObjectCollision|PreconditionsNotMet|InvalidSpecification"} > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A revision cannot go on. `kubectl get cos` shows which.
  - alert: ObjectSetCRDsHidden
    expr: objectset_shadowed_crds > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The APIService hides CRDs of the same group, which nobody can reach.
- name: objectset-deployments
  rules:
  - alert: ObjectSetDeploymentFailed
    expr: max by (deployment, cause) (objectset_deployment_state{state="Failed"})
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The rollout of {{ $labels.deployment }} has failed. `kubectl cod status {{ $labels.deployment }}` says why.
  - alert: ObjectSetDeploymentRolledBack
    expr: max by (deployment) (objectset_deployment_state{state=~"RollingBack|RolledBack"})
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: An upgrade of {{ $labels.deployment }} has failed, and is rolled back. What runs is not its template.
  - alert: ObjectSetDeploymentStuck
    expr: max by (deployment) (objectset_deployment_state{state=~"Progressing|Blocked|Deleting"}) unless on (deployment) objectset_deployment_paused
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The rollout or the uninstall of {{ $labels.deployment }} does not end. `kubectl cod status {{ $labels.deployment }}` says why.
  - alert: ObjectSetDeploymentUnavailable
    expr: max by (deployment) (objectset_deployment_unavailable) unless on (deployment) objectset_deployment_paused
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: No revision of {{ $labels.deployment }} is ready, although one has been.
  - alert: ObjectSetDeploymentDrifted
    expr: max by (deployment) (objectset_deployment_drifted)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Objects of {{ $labels.deployment }} differ from their manifests. `kubectl cod plan {{ $labels.deployment }}` shows how.
  - alert: ObjectSetDeploymentKeepsDrifting
    expr: sum by (deployment) (increase(objectset_deployment_repairs_total[10m])) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Something keeps changing objects of {{ $labels.deployment }}. Its Events name the fields and their manager.
  - alert: ObjectSetDeploymentPaused
    expr: max by (deployment) (objectset_deployment_paused)
    for: 24h
    labels: {severity: warning}
    annotations:
      summary: Nothing has been rolled out or repaired in {{ $labels.deployment }} for a day, since it is paused.
