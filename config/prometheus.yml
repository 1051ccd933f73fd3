# Prometheus's settings in docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Only the leader exports the backlog, and either enqueuer may lead.
  - job_name: forebay-enqueuer
    static_configs:
      - targets: ["enqueuer-1:9464", "enqueuer-2:9464"]
