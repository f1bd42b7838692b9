# The recipe and volume of the CronJob and the backfill.
# The variables come from the Secret `tidemark`: see docs/guide/operating.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidemark
data:
  shop.yaml: |
    source:
      name: postgres
      scope: shop
      config:
        host: "${PGHOST}"
        database: "${PGDATABASE}"
        username: "${PGUSER}"
        password: "${PGPASSWORD}"
    streams:
      - {name: public.orders, cursor: updated_at}
      - {name: _assets}
    state: "${STATE_URL}"
    sinks:
      - {name: jsonl, config: {path: /output}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tidemark-output
spec:
  # A backfill's pods write from several nodes at once.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
