# Prometheus for the compose file. Elsewhere, copy rule_files and keep one job for each group.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  - job_name: stream-nb
    # Compose's DNS gives one address for each replica.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
        refresh_interval: 5s
