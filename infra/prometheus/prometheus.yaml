# For compose.yaml.
global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [../onceward_infra/prometheus/rules.yaml]
scrape_configs:
  - job_name: onceward
    static_configs:
      # Placement and the reconciler share the paper venue's network. Whichever starts second takes the next port.
      - targets: ["dedup:9464", "gateway:9464", "paper:9464", "paper:9465"]
