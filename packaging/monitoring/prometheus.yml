# For the daemons of ../kubernetes. Elsewhere, list the hosts under static_configs. The alerts and
# the dashboard rely on the two jobs' names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: netfold-controller
    authorization: {credentials_file: netfold.token} # From `netfold token`, with the cluster key.
    static_configs:
      - targets: ["netfold-controller.netfold.svc:9410"]
  - job_name: netfold-agg
    dns_sd_configs:
      - {names: [netfold-agg.netfold.svc], type: A, port: 9411}
