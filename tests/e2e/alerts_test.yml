# For `promtool test rules`: each alert fires on its fault, and none fires on a healthy fleet.
rule_files:
  - ../../deploy/monitoring/alerts.yml

tests:
  - name: a healthy fleet behind one long job
    interval: 1m
    input_series:
      - {series: 'up{job="mayfly", instance="a"}', values: 1x60}
      - {series: 'mayfly_ready{instance="a"}', values: 1x60}
      - {series: 'mayfly_partitions{instance="a"}', values: 4x60}
      - {series: 'mayfly_partitions{instance="b"}', values: 0x60}
      - {series: 'mayfly_failing{instance="a"}', values: 0x60}
      - {series: 'mayfly_service_up{instance="a", service="redis"}', values: 1x60}
      - {series: 'mayfly_backlog_jobs{instance="a", lane="batch"}', values: 1x60}
      - {series: 'mayfly_busy_slots{instance="a"}', values: 1x60}
      - {series: 'mayfly_jobs_total{instance="a", status="failed"}', values: 0+100x20 2000x40}
      - {series: 'mayfly_jobs_total{instance="a", status="error"}', values: 0x60}
      - {series: 'mayfly_lease_takeovers_total{instance="a"}', values: 0x10 3x50}
      - {series: 'mayfly_queue_seconds_bucket{le="1"}', values: 0+100x60}
      - {series: 'mayfly_queue_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'mayfly_commit_seconds_bucket{le="0.1"}', values: 0+100x60}
      - {series: 'mayfly_commit_seconds_bucket{le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: every worker is gone
    interval: 1m
    input_series:
      - {series: 'up{job="mayfly", instance="a"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="MayflyNoWorkerReady"}', value: 1}
          - {labels: '{alertname="MayflyWorkerDown"}', value: 1}

  - name: the workers are up and unwell
    interval: 1m
    input_series:
      - {series: 'mayfly_ready{instance="a"}', values: 1x60}
      - {series: 'mayfly_partitions{instance="a"}', values: 0x60}
      - {series: 'mayfly_service_up{instance="b", service="redis"}', values: 0x60}
      - {series: 'mayfly_failing{instance="b"}', values: 1x60}
      - {series: 'mayfly_jobs_total{instance="c", status="ok"}', values: 0+100x60}
      - {series: 'mayfly_jobs_total{instance="c", status="error"}', values: 0+2x60}
      - {series: 'mayfly_lease_takeovers_total{instance="c"}', values: 0+1x60}
      - {series: 'mayfly_queue_seconds_bucket{le="60"}', values: 0x60}
      - {series: 'mayfly_queue_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'mayfly_commit_seconds_bucket{le="2.5"}', values: 0+90x60}
      - {series: 'mayfly_commit_seconds_bucket{le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="MayflyServiceUnreachable"}', value: 1}
          - {labels: '{alertname="MayflyPlatformErrors"}', value: 1}
          - {labels: '{alertname="MayflyJobsWaitLong"}', value: 1}
          - {labels: '{alertname="MayflyWorkersKeepDying"}', value: 1}
          - {labels: '{alertname="MayflyCommitsSlow"}', value: 1}
          - {labels: '{alertname="MayflyNoOwner"}', value: 1}
          - {labels: '{alertname="MayflyWorkerFailing"}', value: 1}

  - name: jobs wait and none runs
    interval: 1m
    input_series:
      - {series: 'mayfly_ready{instance="a"}', values: 1x20}
      - {series: 'mayfly_backlog_jobs{instance="a", lane="batch"}', values: 50x20}
      - {series: 'mayfly_busy_slots{instance="a"}', values: 0x20}
      - {series: 'mayfly_jobs_total{instance="a", status="ok"}', values: 7x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MayflyBacklogStuck"}', value: 1}
