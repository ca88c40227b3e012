# For `promtool test rules`. "0+2x60" is 0, 2, 4 ... 120.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a restart is quiet and an outage is not
    interval: 1m
    input_series:
      - {series: 'up{job="failwise",instance="i"}', values: 1 0 0 1 1 0x10}
    alert_rule_test:
      - {alertname: FailwiseDown, eval_time: 2m, exp_alerts: []}
      - alertname: FailwiseDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: failwise, instance: i}
            exp_annotations: &down
              summary: Prometheus cannot scrape failwise
              action: Read failwise's log. If it runs, check the address and the key that Prometheus uses.

  - name: a job that nobody scrapes is down too
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - alertname: FailwiseDown
        eval_time: 5m
        exp_alerts: [{exp_labels: {severity: critical, job: failwise}, exp_annotations: *down}]

  - name: many failures fire, however many requests were rejected
    interval: 1m
    input_series:
      - {series: 'failwise_requests_total{model="coder",outcome="failed"}', values: 0+1x30}
      - {series: 'failwise_requests_total{model="coder",outcome="ok"}', values: 0+4x30}
      - {series: 'failwise_requests_total{model="coder",outcome="rejected"}', values: 0+100x30}
    alert_rule_test:
      - alertname: FailwiseRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, model: coder}
            exp_annotations:
              summary: Over 10% of requests for coder fail in spite of recovery
              action: The status page shows each attempt and its verdict.

  - name: a small share, or one failure on a quiet day, does not
    interval: 1m
    input_series:
      - {series: 'failwise_requests_total{model="busy",outcome="failed"}', values: 0+1x30}
      - {series: 'failwise_requests_total{model="busy",outcome="recovered"}', values: 0+50x30}
      - {series: 'failwise_requests_total{model="idle",outcome="failed"}', values: 1x12 2x18}
    alert_rule_test:
      - {alertname: FailwiseRequestsFailing, eval_time: 20m, exp_alerts: []}

  - name: a box may restart, but not stay away
    interval: 1m
    input_series:
      - {series: 'failwise_backend_up{backend="studio"}', values: 1 0 0 0 1 0x10}
      - {series: 'failwise_backend_up{backend="mini"}', values: 1x15}
    alert_rule_test:
      - {alertname: FailwiseBackendDown, eval_time: 3m, exp_alerts: []}
      - alertname: FailwiseBackendDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, backend: studio}
            exp_annotations: {summary: studio does not answer its probes, action: Run failwise doctor.}

  - name: only a ceiling that lasts fires, not a spike or a busy box
    interval: 1m
    input_series:
      - {series: 'failwise_failures_total{backend="studio",cause="memory_ceiling"}', values: 0+1x60}
      - {series: 'failwise_failures_total{backend="spiked",cause="memory_ceiling"}', values: 0+50x15 750x45}
      - {series: 'failwise_failures_total{backend="mini",cause="busy"}', values: 0+9x60}
    alert_rule_test:
      - {alertname: FailwiseMemoryCeiling, eval_time: 20m, exp_alerts: []}
      - alertname: FailwiseMemoryCeiling
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, backend: studio}
            exp_annotations:
              summary: studio has been running out of memory for half an hour
              action: Free memory there, or set max_concurrency, evict_idle or a smaller context_window for the model.

  - name: a target that fails each trial fires, and one that comes back does not
    interval: 1m
    input_series:
      - {series: 'failwise_target_set_aside{backend="studio",model="m"}', values: 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _}
      - {series: 'failwise_target_set_aside{backend="mini",model="m"}', values: 1x7 stale}
    alert_rule_test:
      - {alertname: FailwiseTargetSetAside, eval_time: 6m, exp_alerts: []}
      - alertname: FailwiseTargetSetAside
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, backend: studio, model: m}
            exp_annotations:
              summary: studio/m keeps failing and is set aside
              action: Read that engine's log, and reload the model.

  - name: a queue that dips still fires, and a burst does not
    interval: 1m
    input_series:
      - {series: 'failwise_backend_waiting{backend="studio"}', values: 9x6 0 9x12}
      - {series: 'failwise_backend_waiting{backend="mini"}', values: 0 200 200 0x17}
    alert_rule_test:
      - {alertname: FailwiseLongQueue, eval_time: 5m, exp_alerts: []}
      - alertname: FailwiseLongQueue
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, backend: studio}
            exp_annotations:
              summary: More than 4 requests keep waiting for studio
              action: "Add a target, or raise max_concurrency if the box has room."

  - name: a typo that is mended is quiet
    interval: 1m
    input_series:
      - {series: failwise_config_ok, values: 1 0 0 1 0x10}
    alert_rule_test:
      - {alertname: FailwiseConfigRefused, eval_time: 2m, exp_alerts: []}
      - alertname: FailwiseConfigRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An edit of the config was refused, and a restart would fail on it
              action: The log and the status page name the line.

  - name: a cap that stays nearly used fires once for all replicas, and a reservation or a cap of 0 does not
    interval: 1m
    input_series:
      - {series: 'failwise_backend_spent_tokens{backend="cloud",instance="a"}', values: 100 900 900 790x7 850x10}
      - {series: 'failwise_backend_spent_tokens{backend="cloud",instance="b"}', values: 100 900 900 790x7 850x10}
      - {series: 'failwise_backend_daily_cap_tokens{backend="cloud",instance="a"}', values: 1000x21}
      - {series: 'failwise_backend_daily_cap_tokens{backend="cloud",instance="b"}', values: 1000x21}
      - {series: 'failwise_backend_spent_tokens{backend="closed"}', values: 5x21}
      - {series: 'failwise_backend_daily_cap_tokens{backend="closed"}', values: 0x21}
    alert_rule_test:
      - {alertname: FailwiseCapNearlyUsed, eval_time: 2m, exp_alerts: []}
      - {alertname: FailwiseCapNearlyUsed, eval_time: 10m, exp_alerts: []}
      - alertname: FailwiseCapNearlyUsed
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, backend: cloud}
            exp_annotations:
              summary: cloud has used 80% of its daily cap
              action: "Run failwise usage to see who used it. Mend the local boxes, or raise daily_tokens."
