groups:
  - name: failwise
    rules:
      - alert: FailwiseDown
        expr: up{job="failwise"} == 0 or absent(up{job="failwise"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape failwise
          action: Read failwise's log. If it runs, check the address and the key that Prometheus uses.

      # The count keeps one failure on a quiet day from waking anyone. Clients' own mistakes are left out of the total.
      - alert: FailwiseRequestsFailing
        expr: |
          sum by (model) (increase(failwise_requests_total{outcome="failed"}[10m])) >= 3
          and
          sum by (model) (increase(failwise_requests_total{outcome="failed"}[10m]))
            / sum by (model) (increase(failwise_requests_total{outcome=~"ok|recovered|failed"}[10m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 10% of requests for {{ $labels.model }} fail in spite of recovery
          action: The status page shows each attempt and its verdict.

      - alert: FailwiseBackendDown
        expr: failwise_backend_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} does not answer its probes"
          action: Run failwise doctor.

      # One spike stays in the range for 10 minutes, so it cannot fire this.
      - alert: FailwiseMemoryCeiling
        expr: sum by (backend) (increase(failwise_failures_total{cause="memory_ceiling"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} has been running out of memory for half an hour"
          action: Free memory there, or set max_concurrency, evict_idle or a smaller context_window for the model.

      # The gauge lapses 20 s after each failure, to let a trial through. The range bridges those gaps.
      - alert: FailwiseTargetSetAside
        expr: max_over_time(failwise_target_set_aside[5m]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }}/{{ $labels.model }} keeps failing and is set aside"
          action: Read that engine's log, and reload the model.

      - alert: FailwiseLongQueue
        expr: avg_over_time(failwise_backend_waiting[5m]) > 4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 4 requests keep waiting for {{ $labels.backend }}
          action: Add a target, or raise max_concurrency if the box has room.

      - alert: FailwiseConfigRefused
        expr: failwise_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the config was refused, and a restart would fail on it
          action: The log and the status page name the line.

      # Replicas report the same count. The wait lets a burst's reservations be settled.
      - alert: FailwiseCapNearlyUsed
        expr: max by (backend) (failwise_backend_spent_tokens / (failwise_backend_daily_cap_tokens > 0)) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} has used 80% of its daily cap"
          action: Run failwise usage to see who used it. Mend the local boxes, or raise daily_tokens.
