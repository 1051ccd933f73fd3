# Safe to run again. Its role must own the schema.
apiVersion: batch/v1
kind: Job
metadata:
  name: forebay-migrate
spec:
  # A job cannot be changed, so it must be gone before the next release is applied.
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: forebay
          args: [migrate]
          envFrom:
            - secretRef: {name: forebay}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
