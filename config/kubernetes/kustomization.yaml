# kubectl apply --kustomize config/kubernetes
#
# Every pod reads DATABASE_URL and REDIS_URL from a secret named forebay. See docs/metrics.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migrate.yaml, enqueuer.yaml, worker.yaml]
images:
  # Built from the Dockerfile.
  - name: forebay
    newName: registry.example.com/forebay
    newTag: 0.1.0
  # The same, with your program added.
  - name: forebay-worker
    newName: registry.example.com/forebay-worker
    newTag: 0.1.0
