# Add this job, and the rules, to Prometheus' configuration. List each host that runs the daemon.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: rust_perf
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9464"]
