rule_files: [../../../deploy/alerts.yml]
tests:
  - name: a destination that is down alerts, and one that is paused does not
    interval: 1m
    input_series:
      - {series: 'contourd_outbox_oldest_seconds{destination="down"}', values: 0+60x40}
      - {series: 'contourd_outbox_oldest_seconds{destination="paused"}', values: 0+60x40}
      - {series: 'contourd_destination_paused{destination="down"}', values: 0x40}
      - {series: 'contourd_destination_paused{destination="paused"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: ContourdDeliveryStuck, exp_alerts: []}
      - eval_time: 30m
        alertname: ContourdDeliveryStuck
        exp_alerts:
          - exp_labels: {severity: critical, destination: down}
            exp_annotations: {summary: Results have not reached down for 15 minutes.}
  - name: an audit trail that is not taken alerts
    interval: 1m
    input_series:
      - {series: contourd_audit_oldest_unsent_seconds, values: 0+60x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: ContourdAuditBacklog, exp_alerts: []}
      - eval_time: 30m
        alertname: ContourdAuditBacklog
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The audit trail has not reached its collector for 15 minutes.}
  - name: the first failed job alerts
    interval: 1m
    input_series:
      - {series: 'contourd_jobs_total{outcome="failed"}', values: 0x10 1x10}
    alert_rule_test:
      - eval_time: 15m
        alertname: ContourdJobFailed
        exp_alerts:
          - exp_labels: {severity: warning, outcome: failed}
            exp_annotations: {summary: A job has failed within the hour.}
  - name: a drop in agreement alerts
    interval: 1m
    input_series:
      - {series: 'contourd_agreement_dice{structure="A", window="usual"}', values: 0.9x10}
      - {series: 'contourd_agreement_dice{structure="A", window="recent"}', values: 0.88x4 0.8x5}
    alert_rule_test:
      - {eval_time: 3m, alertname: ContourdAgreementDropped, exp_alerts: []}
      - eval_time: 8m
        alertname: ContourdAgreementDropped
        exp_alerts:
          - exp_labels: {severity: warning, structure: A}
            exp_annotations: {summary: Clinicians change A more than they used to.}
  - name: a database that is down alerts, though the node answers and its other gauges are gone
    interval: 1m
    input_series:
      - {series: 'up{job="contourd"}', values: 1x20}
      - {series: contourd_healthy, values: 1x4 0x15}
    alert_rule_test:
      - {eval_time: 12m, alertname: ContourdDown, exp_alerts: []}
      - eval_time: 12m
        alertname: ContourdUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The node cannot do all of its work. /healthz says why.}
