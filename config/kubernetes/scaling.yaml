# Scales the workers on their queue's backlog, with KEDA (https://keda.sh).
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: forebay-worker
spec:
  scaleTargetRef: {name: forebay-worker}
  minReplicaCount: 1
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Jobs for each pod: the worker's --concurrency.
        threshold: "32"
        # With no leader there is no figure, and that must not be read as no jobs.
        ignoreNullValues: "false"
        # Jobs in flight, and staged ones unless the queue is paused. If limits or order keys hold
        # jobs in staging, more workers cannot help: count only those in flight.
        query: |
          max(forebay_jobs{namespace="default", queue="default", state="in_flight"})
          + max(forebay_jobs{namespace="default", queue="default", state="staged"})
          * (1 - max(forebay_queue_paused{namespace="default", queue="default"}))
