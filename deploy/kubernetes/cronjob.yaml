# Sends what changed since the last run, every quarter of an hour.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tidemark
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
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
              args: [run, /recipe/shop.yaml]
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
