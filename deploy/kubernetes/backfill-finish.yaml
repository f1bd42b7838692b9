# Sends the rows that changed while the windows were read. The dates and step must match backfill.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: tidemark-backfill-finish
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules:
      # A mistake in the recipe or the Secret, which a retry cannot fix.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
      # An eviction does not use up a retry.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tidemark
          image: tidemark:0.2.0
          args: [backfill, /recipe/shop.yaml, --from=2024-01-01, --to=2024-07-01, --step=1mo, --finish]
          envFrom:
            - secretRef: {name: tidemark}
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: recipe, mountPath: /recipe, readOnly: true}
            - {name: output, mountPath: /output}
      volumes:
        - {name: recipe, configMap: {name: tidemark}}
        - {name: output, persistentVolumeClaim: {claimName: tidemark-output}}
