# Each alert fires when it should, and not before or for what merely looks alike.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a takeover is no outage, and each installation needs its own leader
    interval: 1m
    input_series:
      - series: forebay_enqueuer_leader{namespace="takeover",instance="a"}
        values: 1x2 stale
      - series: forebay_enqueuer_leader{namespace="takeover",instance="b"}
        values: 0x3 1x10
      - series: forebay_enqueuer_leader{namespace="standing-by"}
        values: 1x2 0x10
      - series: forebay_enqueuer_leader{namespace="gone"}
        values: 1x2 stale
    alert_rule_test:
      - eval_time: 3m
        alertname: ForebayNoLeader
      - eval_time: 4m
        alertname: ForebayNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: standing-by}
            exp_annotations:
              summary: No enqueuer leads, so no job is being sent.
              runbook_url: docs/runbook.md#forebaynoleader
          - exp_labels: {severity: critical, namespace: gone}
            exp_annotations:
              summary: No enqueuer leads, so no job is being sent.
              runbook_url: docs/runbook.md#forebaynoleader

  - name: no enqueuer was ever seen
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 2m
        alertname: ForebayNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No enqueuer leads, so no job is being sent.
              runbook_url: docs/runbook.md#forebaynoleader

  - name: a standby's progress does not matter
    interval: 1m
    input_series:
      - series: forebay_enqueuer_leader{instance="a"}
        values: 1x10
      - series: forebay_enqueuer_last_progress_timestamp_seconds{instance="a"}
        values: 0+60x5 300x4
      - series: forebay_enqueuer_leader{instance="b"}
        values: 0x10
      - series: forebay_enqueuer_last_progress_timestamp_seconds{instance="b"}
        values: 0x10
    alert_rule_test:
      - eval_time: 6m
        alertname: ForebayLeaderStuck
      - eval_time: 8m
        alertname: ForebayLeaderStuck
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The leader at a has stopped making progress.
              runbook_url: docs/runbook.md#forebayleaderstuck

  - name: a full Redis is one alert for all its queues
    interval: 1m
    input_series:
      - series: forebay_queue_blocked{queue="a",cause="redis_full"}
        values: 0 0 1x8
      - series: forebay_queue_blocked{queue="b",cause="redis_full"}
        values: 0 0 1x8
      - series: forebay_queue_blocked{queue="c",cause="failing"}
        values: 1x10
    alert_rule_test:
      - eval_time: 3m
        alertname: ForebayRedisFull
      - eval_time: 5m
        alertname: ForebayRedisFull
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Redis is out of memory, and jobs wait in Postgres.
              runbook_url: docs/runbook.md#forebayredisfull

  - name: a short failure passes
    interval: 1m
    input_series:
      - series: forebay_queue_blocked{queue="a",cause="failing"}
        values: 0 1 0 0 1x6
      - series: forebay_queue_blocked{queue="a",cause="redis_full"}
        values: 1x10
    alert_rule_test:
      - eval_time: 3m
        alertname: ForebayCannotDeliver
      - eval_time: 6m
        alertname: ForebayCannotDeliver
        exp_alerts:
          - exp_labels: {severity: critical, cause: failing}
            exp_annotations:
              summary: The leader cannot send jobs (failing), and they wait in Postgres.
              runbook_url: docs/runbook.md#forebaycannotdeliver

  - name: an empty queue needs no workers, and a list has none to count
    interval: 1m
    input_series:
      - series: forebay_undelivered_jobs{queue="mail"}
        values: 9x10
      - series: forebay_workers{queue="mail"}
        values: 1 1 0x8
      - series: forebay_undelivered_jobs{queue="empty"}
        values: 0x10
      - series: forebay_workers{queue="empty"}
        values: 0x10
      - series: forebay_undelivered_jobs{queue="list"}
        values: 9x10
    alert_rule_test:
      - eval_time: 6m
        alertname: ForebayNoWorkers
      - eval_time: 7m
        alertname: ForebayNoWorkers
        exp_alerts:
          - exp_labels: {severity: critical, queue: mail}
            exp_annotations:
              summary: Queue mail has jobs and no workers.
              runbook_url: docs/runbook.md#forebaynoworkers

  - name: a takeover does not start the wait again, and a pause is no lateness
    interval: 1m
    input_series:
      - series: forebay_oldest_ready_job_age_seconds{queue="mail",instance="a"}
        values: 0+60x8 stale
      - series: forebay_oldest_ready_job_age_seconds{queue="mail",instance="b"}
        values: _x9 540+60x5
      - series: forebay_oldest_ready_job_age_seconds{queue="paused"}
        values: 0+60x14
      - series: forebay_queue_paused{queue="paused"}
        values: 1x14
    alert_rule_test:
      - eval_time: 10m
        alertname: ForebayQueueLate
      - eval_time: 11m
        alertname: ForebayQueueLate
        exp_alerts:
          - exp_labels: {severity: critical, queue: mail}
            exp_annotations:
              summary: A job of queue mail has waited 11m 0s to start.
              runbook_url: docs/runbook.md#forebayqueuelate

  - name: one restart is a deploy
    interval: 1m
    input_series:
      - series: forebay_worker_start_timestamp_seconds{instance="a"}
        values: 1 2 stale 3 _ 4x5
      - series: forebay_worker_start_timestamp_seconds{instance="b"}
        values: 1 2x9
    alert_rule_test:
      - eval_time: 4m
        alertname: ForebayWorkerRestarting
      - eval_time: 5m
        alertname: ForebayWorkerRestarting
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The worker at a keeps restarting.
              runbook_url: docs/runbook.md#forebayworkerrestarting

  - name: the first reclaim counts, even before the first scrape
    interval: 1m
    input_series:
      - series: forebay_reclaimed_jobs_total{queue="old"}
        values: 0x19 1x20
      - series: forebay_reclaimed_jobs_total{queue="new"}
        values: _x20 1x20
    alert_rule_test:
      - eval_time: 19m
        alertname: ForebayLeasesExpiring
      - eval_time: 21m
        alertname: ForebayLeasesExpiring
        exp_alerts:
          - exp_labels: {severity: warning, queue: old}
            exp_annotations:
              summary: Workers of queue old went silent while they held jobs.
              runbook_url: docs/runbook.md#forebayleasesexpiring
          - exp_labels: {severity: warning, queue: new}
            exp_annotations:
              summary: Workers of queue new went silent while they held jobs.
              runbook_url: docs/runbook.md#forebayleasesexpiring
      - eval_time: 40m
        alertname: ForebayLeasesExpiring

  - name: failures count by kind, and snoozes are none
    interval: 1m
    input_series:
      - series: forebay_attempts_total{queue="q",kind="bad",outcome="retried"}
        values: 0+10x20
      - series: forebay_attempts_total{queue="q",kind="bad",outcome="completed"}
        values: 0+10x20
      - series: forebay_attempts_total{queue="q",kind="good",outcome="retried"}
        values: 0+10x20
      - series: forebay_attempts_total{queue="q",kind="good",outcome="snoozed"}
        values: 0+900x20
    alert_rule_test:
      - eval_time: 9m
        alertname: ForebayJobsFailing
      - eval_time: 12m
        alertname: ForebayJobsFailing
        exp_alerts:
          - exp_labels: {severity: warning, queue: q, kind: bad}
            exp_annotations:
              summary: Of the attempts at bad, 50% fail.
              runbook_url: docs/runbook.md#forebayjobsfailing

  - name: a death counts in a new queue and after a clean-up, but old ones do not after a takeover
    interval: 1m
    input_series:
      - series: forebay_jobs{queue="new",state="dead"}
        values: _x30 1x20
      - series: forebay_jobs{queue="cleaned",state="dead"}
        values: 50x24 0x4 1x20
      - series: forebay_jobs{queue="old",state="dead",instance="a"}
        values: 7x24 stale
      - series: forebay_jobs{queue="old",state="dead",instance="b"}
        values: _x27 7x23
    alert_rule_test:
      - eval_time: 29m
        alertname: ForebayJobsDying
      - eval_time: 31m
        alertname: ForebayJobsDying
        exp_alerts:
          - exp_labels: {severity: warning, queue: new}
            exp_annotations:
              summary: Jobs of queue new have died.
              runbook_url: docs/runbook.md#forebayjobsdying
          - exp_labels: {severity: warning, queue: cleaned}
            exp_annotations:
              summary: Jobs of queue cleaned have died.
              runbook_url: docs/runbook.md#forebayjobsdying
      - eval_time: 50m
        alertname: ForebayJobsDying

  - name: a rolling deploy passes
    interval: 1m
    input_series:
      - series: forebay_attempts_total{queue="q",kind="lost",outcome="unknown_kind"}
        values: 1+1x40
      - series: forebay_attempts_total{queue="q",kind="deployed",outcome="unknown_kind"}
        values: 1+1x5 6x35
    alert_rule_test:
      - eval_time: 29m
        alertname: ForebayUnknownKind
      - eval_time: 31m
        alertname: ForebayUnknownKind
        exp_alerts:
          - exp_labels: {severity: warning, queue: q, kind: lost}
            exp_annotations:
              summary: Workers of queue q have no handler for lost.
              runbook_url: docs/runbook.md#forebayunknownkind

  - name: the first rebuild counts, and so does the next, but not one that was asked for
    interval: 1m
    input_series:
      - series: forebay_resends_total{queue="q",cause="missing"}
        values: _x5 1x24 2x5
      - series: forebay_resends_total{queue="q",cause="requested"}
        values: _x5 1x30
    alert_rule_test:
      - eval_time: 4m
        alertname: ForebayStreamRebuilt
      - eval_time: 6m
        alertname: ForebayStreamRebuilt
        exp_alerts:
          - exp_labels: {severity: warning, cause: missing}
            exp_annotations:
              summary: A stream was rebuilt (missing), so some jobs may run twice.
              runbook_url: docs/runbook.md#forebaystreamrebuilt
      - eval_time: 25m
        alertname: ForebayStreamRebuilt
      - eval_time: 31m
        alertname: ForebayStreamRebuilt
        exp_alerts:
          - exp_labels: {severity: warning, cause: missing}
            exp_annotations:
              summary: A stream was rebuilt (missing), so some jobs may run twice.
              runbook_url: docs/runbook.md#forebaystreamrebuilt

  - name: a failover passes
    interval: 1m
    input_series:
      - series: forebay_errors_total{server="redis"}
        values: 0+5x10
      - series: forebay_errors_total{server="postgres"}
        values: 0 0 40x8
    alert_rule_test:
      - eval_time: 5m
        alertname: ForebayServerErrors
      - eval_time: 7m
        alertname: ForebayServerErrors
        exp_alerts:
          - exp_labels: {severity: warning, server: redis}
            exp_annotations:
              summary: Calls to redis keep failing.
              runbook_url: docs/runbook.md#forebayservererrors

  - name: an hour is old
    interval: 1m
    input_series:
      - series: forebay_oldest_snapshot_age_seconds
        values: 3480+60x5
    alert_rule_test:
      - eval_time: 2m
        alertname: ForebayOldTransaction
      - eval_time: 3m
        alertname: ForebayOldTransaction
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A transaction has held back vacuum for over an hour.
              runbook_url: docs/runbook.md#forebayoldtransaction

  - name: a pause matters only once jobs have waited
    interval: 1m
    input_series:
      - series: forebay_queue_paused{queue="mail"}
        values: 1x5
      - series: forebay_oldest_ready_job_age_seconds{queue="mail"}
        values: 3480+60x5
      - series: forebay_queue_paused{queue="running"}
        values: 0x5
      - series: forebay_oldest_ready_job_age_seconds{queue="running"}
        values: 9000x5
    alert_rule_test:
      - eval_time: 2m
        alertname: ForebayQueueLeftPaused
      - eval_time: 3m
        alertname: ForebayQueueLeftPaused
        exp_alerts:
          - exp_labels: {severity: warning, queue: mail}
            exp_annotations:
              summary: Queue mail is paused, and a job has waited over an hour.
              runbook_url: docs/runbook.md#forebayqueueleftpaused

  - name: a tenant's pause matters only once it has lasted, and jobs wait
    interval: 1m
    input_series:
      - series: forebay_paused_tenants{queue="mail"}
        values: 1x61
      - series: forebay_jobs{queue="mail", state="staged"}
        values: 3x61
      - series: forebay_paused_tenants{queue="idle"}
        values: 1x61
      - series: forebay_jobs{queue="idle", state="staged"}
        values: 0x61
      - series: forebay_paused_tenants{queue="resumed"}
        values: 1x30 0x30
      - series: forebay_jobs{queue="resumed", state="staged"}
        values: 3x61
    alert_rule_test:
      - eval_time: 59m
        alertname: ForebayTenantLeftPaused
      - eval_time: 61m
        alertname: ForebayTenantLeftPaused
        exp_alerts:
          - exp_labels: {severity: warning, queue: mail}
            exp_annotations:
              summary: Queue mail has had a paused tenant and waiting jobs for an hour.
              runbook_url: docs/runbook.md#forebaytenantleftpaused

  - name: a list that is read, and a stream, are left alone
    interval: 1m
    input_series:
      - series: forebay_undelivered_jobs{queue="unread"}
        values: 5+1x12
      - series: forebay_undelivered_jobs{queue="read"}
        values: 5 9 4 8 3 9 4 8 3 9 4 8 3
      - series: forebay_undelivered_jobs{queue="stream"}
        values: 5x12
      - series: forebay_workers{queue="stream"}
        values: 1x12
    alert_rule_test:
      - eval_time: 9m
        alertname: ForebayListUnread
      - eval_time: 12m
        alertname: ForebayListUnread
        exp_alerts:
          - exp_labels: {severity: warning, queue: unread}
            exp_annotations:
              summary: The list of queue unread is not getting shorter.
              runbook_url: docs/runbook.md#forebaylistunread

  - name: a standby may restart
    interval: 1m
    input_series:
      - series: forebay_enqueuer_leader{instance="a"}
        values: 1x30
      - series: forebay_enqueuer_leader{instance="b"}
        values: 0x4 stale
    alert_rule_test:
      - eval_time: 19m
        alertname: ForebayNoStandby
      - eval_time: 20m
        alertname: ForebayNoStandby
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Only one enqueuer is running.
              runbook_url: docs/runbook.md#forebaynostandby
