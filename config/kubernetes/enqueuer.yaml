# One leads, and the other stands by. More would move no more jobs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: forebay-enqueuer
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: forebay-enqueuer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: forebay-enqueuer}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # Stopping is safe at any moment.
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: forebay-enqueuer}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: enqueuer
          image: forebay
          args: [enqueuer, --listen, "0.0.0.0:9464", --log-format, json]
          envFrom:
            - secretRef: {name: forebay}
          ports:
            - {name: http, containerPort: 9464}
          # /healthz asks no server, so an outage restarts nothing. A standby is ready too.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: forebay-enqueuer
spec:
  minAvailable: 1
  # Or an outage of Postgres or Redis would block the draining of nodes.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: forebay-enqueuer}
