# Prometheus alert rules. They expect the workers to be scraped under the job name "mayfly".
groups:
  - name: mayfly
    rules:
      - alert: MayflyNoWorkerReady
        expr: absent(mayfly_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is taking jobs. Run `mayfly doctor`, and read a worker's log.

      - alert: MayflyWorkerDown
        expr: up{job="mayfly"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Other workers take over its jobs."

      - alert: MayflyServiceUnreachable
        expr: mayfly_service_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.service }}, so new jobs wait."

      - alert: MayflyPlatformErrors
        expr: |
          sum(rate(mayfly_jobs_total{status="error"}[10m]))
            / sum(rate(mayfly_jobs_total[10m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of jobs get no verdict. The `message` of their results has the cause.

      - alert: MayflyJobsWaitLong
        expr: histogram_quantile(0.5, sum by (le) (rate(mayfly_queue_seconds_bucket[10m]))) > 30
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Most jobs wait over 30 s for a slot. Add workers unless a large batch explains it.

      - alert: MayflyBacklogStuck
        expr: |
          sum(mayfly_backlog_jobs) > 0
            and sum(mayfly_busy_slots) == 0
            and sum(rate(mayfly_jobs_total[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Jobs have no result, and no worker runs any. Read the logs of the owners.

      - alert: MayflyWorkersKeepDying
        expr: sum(increase(mayfly_lease_takeovers_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs keep being taken over from silent workers. Look for crashes or a host out of memory.

      - alert: MayflyCommitsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(mayfly_commit_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Results take over 1 s to commit. Check the brokers.

      - alert: MayflyWorkerFailing
        expr: mayfly_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds back because its jobs keep failing. Read its log."

      - alert: MayflyNoOwner
        expr: sum(mayfly_partitions) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker reads the job topics. Run `mayfly doctor`, and read a worker's log.
