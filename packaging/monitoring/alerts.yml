# Losing a daemon costs speed and ends no job that can reach its own ranks, so nothing here is critical.
groups:
  - name: netfold
    rules:
      - alert: NetfoldDaemonDown
        expr: up{job=~"netfold-(controller|agg)"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses the token."

      - alert: NetfoldNoAggregator
        expr: netfold_controller_aggregators == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The controller has no aggregator, so jobs fold on their own ranks.

      - alert: NetfoldAggregatorNotRegistered
        expr: sum(up{job="netfold-agg"}) - sum(netfold_controller_aggregators) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An aggregator runs, but the controller does not have it. Its log says why.

      - alert: NetfoldRegionsLow
        expr: sum(netfold_aggregator_regions_taken) / sum(netfold_aggregator_regions) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of the regions are taken. Raise --memory, or add aggregators.

      - alert: NetfoldAggregatorBusy
        expr: >-
          rate(process_cpu_seconds_total{job="netfold-agg"}[5m])
          / count without (thread) (netfold_thread_folded_bytes_total) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The threads of {{ $labels.instance }} are over 90% busy. Raise --threads."

      - alert: NetfoldPacketLoss
        expr: rate(netfold_resent_bytes_total[5m]) / rate(netfold_result_bytes_total[5m]) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sends over 2% of its results again."

      - alert: NetfoldJobFailedOver
        expr: increase(netfold_job_failovers_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "The job {{ $labels.name }} lost an aggregator without a drain."

      - alert: NetfoldJobNotOffloaded
        expr: >-
          rate(netfold_job_offloaded_bytes_total[5m])
          / rate(netfold_job_contributed_bytes_total[5m]) == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The job {{ $labels.name }} uses no aggregator. See `netfold status`."

      - alert: NetfoldJobSlowed
        expr: >-
          avg_over_time(netfold_job_verdict{cause=~"late_rank|slow_link|loss|aggregator"}[10m]) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The job {{ $labels.name }} is slowed by {{ $labels.cause }}. `netfold status` says where."

      - alert: NetfoldJobStalled
        expr: netfold_job_verdict{cause="stall"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A call of the job {{ $labels.name }} hangs. `netfold status` names the missing ranks."
