# Prometheus alert rules. Installations are told apart by a `namespace` label, if they have one.
#
# Put the address of your copy of the manual before each runbook_url.
# Test with: promtool test rules config/alerts.test.yml
groups:
  - name: forebay-pages
    rules:
      - alert: ForebayNoLeader
        # Enqueuers that were seen in the last day, or none at all.
        expr: |
          count by (namespace) (last_over_time(forebay_enqueuer_leader[1d]))
            unless on (namespace) forebay_enqueuer_leader == 1
          or absent_over_time(forebay_enqueuer_leader[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No enqueuer leads, so no job is being sent.
          runbook_url: docs/runbook.md#forebaynoleader

      - alert: ForebayLeaderStuck
        expr: |
          time() - forebay_enqueuer_last_progress_timestamp_seconds > 60
          and forebay_enqueuer_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The leader at {{ $labels.instance }} has stopped making progress.
          runbook_url: docs/runbook.md#forebayleaderstuck

      - alert: ForebayRedisFull
        # Over a minute, since a full Redis takes a few jobs whenever workers finish some.
        expr: |
          max by (namespace) (max_over_time(forebay_queue_blocked{cause="redis_full"}[1m])) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Redis is out of memory, and jobs wait in Postgres.
          runbook_url: docs/runbook.md#forebayredisfull

      - alert: ForebayCannotDeliver
        expr: |
          max by (namespace, cause) (forebay_queue_blocked{cause=~"failing|no_redis"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The leader cannot send jobs ({{ $labels.cause }}), and they wait in Postgres.
          runbook_url: docs/runbook.md#forebaycannotdeliver

      - alert: ForebayNoWorkers
        expr: |
          max by (namespace, queue) (forebay_undelivered_jobs) > 0
          and max by (namespace, queue) (forebay_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Queue {{ $labels.queue }} has jobs and no workers.
          runbook_url: docs/runbook.md#forebaynoworkers

      - alert: ForebayQueueLate
        expr: |
          max by (namespace, queue) (forebay_oldest_ready_job_age_seconds) > 300
          unless max by (namespace, queue) (forebay_queue_paused) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A job of queue {{ $labels.queue }} has waited {{ $value | humanizeDuration }} to start.
          runbook_url: docs/runbook.md#forebayqueuelate

  # `x unless x offset 15m` is a series that began in that time. increase() alone would miss the
  # value that it began with.
  - name: forebay-warnings
    rules:
      - alert: ForebayWorkerRestarting
        expr: changes(forebay_worker_start_timestamp_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: The worker at {{ $labels.instance }} keeps restarting.
          runbook_url: docs/runbook.md#forebayworkerrestarting

      - alert: ForebayLeasesExpiring
        expr: |
          sum by (namespace, queue) (
            (forebay_reclaimed_jobs_total unless forebay_reclaimed_jobs_total offset 15m)
            or increase(forebay_reclaimed_jobs_total[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Workers of queue {{ $labels.queue }} went silent while they held jobs.
          runbook_url: docs/runbook.md#forebayleasesexpiring

      - alert: ForebayJobsFailing
        expr: |
          sum by (namespace, queue, kind) (rate(forebay_attempts_total{outcome=~"retried|dead"}[5m]))
          / sum by (namespace, queue, kind) (rate(forebay_attempts_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Of the attempts at {{ $labels.kind }}, {{ $value | humanizePercentage }} fail.
          runbook_url: docs/runbook.md#forebayjobsfailing

      - alert: ForebayJobsDying
        # From the leader's count, which covers plain consumers, deadlines and crashed workers.
        expr: |
          max by (namespace, queue) (forebay_jobs{state="dead"})
            > min by (namespace, queue) (min_over_time(forebay_jobs{state="dead"}[15m]))
          or max by (namespace, queue) (forebay_jobs{state="dead"}) > 0
            unless on (namespace, queue) last_over_time(forebay_jobs{state="dead"}[1h] offset 15m)
        labels: {severity: warning}
        annotations:
          summary: Jobs of queue {{ $labels.queue }} have died.
          runbook_url: docs/runbook.md#forebayjobsdying

      - alert: ForebayUnknownKind
        expr: |
          sum by (namespace, queue, kind) (
            (forebay_attempts_total{outcome="unknown_kind"} unless forebay_attempts_total offset 15m)
            or increase(forebay_attempts_total{outcome="unknown_kind"}[15m])
          ) > 0
        # Longer than a rolling deploy should echo.
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Workers of queue {{ $labels.queue }} have no handler for {{ $labels.kind }}.
          runbook_url: docs/runbook.md#forebayunknownkind

      - alert: ForebayStreamRebuilt
        expr: |
          sum by (namespace, cause) (
            (forebay_resends_total{cause!="requested"} unless forebay_resends_total offset 15m)
            or increase(forebay_resends_total{cause!="requested"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A stream was rebuilt ({{ $labels.cause }}), so some jobs may run twice.
          runbook_url: docs/runbook.md#forebaystreamrebuilt

      - alert: ForebayServerErrors
        expr: sum by (namespace, server) (rate(forebay_errors_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.server }} keep failing.
          runbook_url: docs/runbook.md#forebayservererrors

      - alert: ForebayOldTransaction
        expr: max by (namespace) (forebay_oldest_snapshot_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A transaction has held back vacuum for over an hour.
          runbook_url: docs/runbook.md#forebayoldtransaction

      # Only lists have no count of workers, unless Redis is failing.
      - alert: ForebayListUnread
        expr: |
          max by (namespace, queue) (forebay_undelivered_jobs > 0 and resets(forebay_undelivered_jobs[5m]) == 0)
          unless max by (namespace, queue) (forebay_workers)
          unless max by (namespace, queue) (forebay_queue_blocked) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The list of queue {{ $labels.queue }} is not getting shorter.
          runbook_url: docs/runbook.md#forebaylistunread

      - alert: ForebayQueueLeftPaused
        expr: |
          max by (namespace, queue) (forebay_oldest_ready_job_age_seconds) > 3600
          and max by (namespace, queue) (forebay_queue_paused) == 1
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} is paused, and a job has waited over an hour.
          runbook_url: docs/runbook.md#forebayqueueleftpaused

      - alert: ForebayTenantLeftPaused
        expr: |
          max by (namespace, queue) (forebay_paused_tenants) > 0
          and max by (namespace, queue) (forebay_jobs{state="staged"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} has had a paused tenant and waiting jobs for an hour.
          runbook_url: docs/runbook.md#forebaytenantleftpaused

      - alert: ForebayNoStandby
        expr: count by (namespace) (forebay_enqueuer_leader) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only one enqueuer is running.
          runbook_url: docs/runbook.md#forebaynostandby
