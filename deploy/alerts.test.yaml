# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a leader with a standby is well, until it loses the master
    interval: 1m
    input_series:
      - {series: 'offerd_connected{job="offerd", instance="leader"}', values: 1x10 0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: OfferdNotSubscribed, exp_alerts: []}
      - eval_time: 15m
        alertname: OfferdNotSubscribed
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: No daemon is subscribed to a Mesos master, so nothing is launched. Running tasks go on.
              action: Run `offerd status`, then `offerd doctor`.

  - name: a queue is stuck only when nothing is launched
    interval: 1m
    input_series:
      - {series: 'offerd_queued_units{job="offerd", instance="leader"}', values: 5x200}
      - {series: 'offerd_tasks_launched_total{job="offerd", instance="leader"}', values: 0+1x100 100x100}
    alert_rule_test:
      - {eval_time: 100m, alertname: OfferdQueueStuck, exp_alerts: []}
      - eval_time: 170m
        alertname: OfferdQueueStuck
        exp_alerts:
          - exp_labels: {severity: ticket, job: offerd, instance: leader}
            exp_annotations:
              summary: Work is queued, and nothing has been launched for an hour.
              action: Run `offerd jobs`, then `offerd why JOB`.
