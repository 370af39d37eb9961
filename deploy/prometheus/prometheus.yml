global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: eddyline
    # Docker's DNS gives one address for each replica, so --scale needs no change here.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
        refresh_interval: 5s

  # Not a name that starts with "eddyline": those jobs are workers.
  - job_name: drift-notifier
    static_configs:
      - targets: ["notifier:9464"]
