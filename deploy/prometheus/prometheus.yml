global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: failwise # FailwiseDown looks for this name
    authorization:
      credentials_file: /run/secrets/failwise_key # holds one of failwise's api_keys
    static_configs:
      - targets: ["failwise:8400"]
