# Prometheus rules. They expect the scrape job to be called contourd. docs/it/monitoring.md explains each.
groups:
  - name: contourd
    rules:
      - alert: ContourdDown
        expr: up{job="contourd"} == 0 or absent(up{job="contourd"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: The node does not answer.}
      - alert: ContourdUnhealthy
        expr: contourd_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: The node cannot do all of its work. /healthz says why.}
      - alert: ContourdDiskLow
        expr: contourd_disk_free_bytes < contourd_disk_floor_bytes + 20e9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The node is within 20 GB of refusing images.}
      - alert: ContourdQueueStuck
        expr: contourd_oldest_job_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A job has waited for half an hour.}
      - alert: ContourdNoWorker
        expr: contourd_workers == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Nothing computes the jobs.}
      - alert: ContourdJobFailed
        expr: increase(contourd_jobs_total{outcome="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: A job has failed within the hour.}
      - alert: ContourdHeldTooLong
        expr: contourd_oldest_held_seconds > 86400
        labels: {severity: warning}
        annotations: {summary: A result has waited for review for a day.}
      - alert: ContourdDeliveryStuck
        expr: contourd_outbox_oldest_seconds > 900 unless contourd_destination_paused == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Results have not reached {{ $labels.destination }} for 15 minutes."}
      - alert: ContourdResultRefused
        expr: contourd_refused_results > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.destination }} has refused a result for good."}
      - alert: ContourdResultUnconfirmed
        expr: contourd_overdue_results > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.destination }} has not confirmed that it stored a result."}
      - alert: ContourdReportUndelivered
        expr: contourd_reports_owed > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.peer }} has not taken its storage commitment reports."}
      - alert: ContourdLeftPaused
        expr: contourd_destination_paused == 1
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.destination }} has been paused for a day."}
      - alert: ContourdAuditBacklog
        expr: contourd_audit_oldest_unsent_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations: {summary: The audit trail has not reached its collector for 15 minutes.}
      - alert: ContourdMessagesFailing
        expr: contourd_messages_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Messages by {{ $labels.channel }} have not got through for 15 minutes."}
      - alert: ContourdSettingsNotInForce
        expr: contourd_settings_in_force == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The settings file differs from what the node runs on.}
      - alert: ContourdUnreadableFiles
        expr: contourd_unreadable_files > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: A watched folder holds files that cannot be read.}
      - alert: ContourdNothingArrives
        expr: time() - (contourd_last_arrival_timestamp_seconds > 0) > 7 * 86400
        labels: {severity: info}
        annotations: {summary: No image has arrived for a week.}
      - alert: ContourdAgreementDropped
        expr: >-
          contourd_agreement_dice{window="usual"} - ignoring (window)
          contourd_agreement_dice{window="recent"} > 0.05
        labels: {severity: warning}
        annotations: {summary: "Clinicians change {{ $labels.structure }} more than they used to."}
