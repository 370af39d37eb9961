# For `promtool test rules`. In each case one topic or worker is in trouble, and a look-alike is not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: drift
    external_url: http://prometheus.example:9090
    interval: 1m
    input_series:
      - {series: 'eddyline_cluster_drifting{topic="t", model="t", cluster="2"}', values: 0 0 1 1 0x20}
      - {series: 'eddyline_cluster_drifting{topic="t", model="t", cluster="0"}', values: 0x24}
      - {series: 'eddyline_drift_events_total{topic="t", kind="appeared", status="started"}', values: 0 0 1x22}
      - {series: 'eddyline_drift_events_total{topic="t", kind="share", status="reverted"}', values: 0 0 1x22}
    alert_rule_test:
      - eval_time: 2m
        alertname: EddylineClusterDrifting
        exp_alerts:
          - exp_labels: {severity: warning, topic: t, model: t, cluster: "2"}
            exp_annotations:
              summary: Cluster 2 of t is drifting
              runbook_url: http://prometheus.example:9090/user/alerts.md#eddylineclusterdrifting
      - {eval_time: 4m, alertname: EddylineClusterDrifting, exp_alerts: []}
      - {eval_time: 15m, alertname: EddylineDriftStarted, exp_alerts: []}
    promql_expr_test:
      - expr: count by (kind) (ALERTS{alertname="EddylineDriftStarted", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{kind="appeared"}', value: 1}]

  - name: a busy topic that stops, one that is always slow, and ones whose records are waiting or rejected
    interval: 1m
    input_series:
      - {series: 'eddyline_records_total{topic="stopped"}', values: 0+60x30 1800x200 1860+60x5}
      - {series: 'eddyline_records_total{topic="busy"}', values: 0+60x240}
      - {series: 'eddyline_records_total{topic="slow"}', values: 0x29 1x29 2x180}
      - {series: 'eddyline_records_total{topic="waiting"}', values: 0+60x30 1800x210}
      - {series: 'eddyline_records_total{topic="rejected"}', values: 0+60x30 1800x210}
      - {series: 'eddyline_rejects_total{topic="rejected", reason="not_json"}', values: 0x30 0+60x210}
      - {series: 'eddyline_lag_records{topic="stopped"}', values: 0x240}
      - {series: 'eddyline_lag_records{topic="busy"}', values: 0x240}
      - {series: 'eddyline_lag_records{topic="slow"}', values: 0x240}
      - {series: 'eddyline_lag_records{topic="waiting"}', values: 0x30 0+60x210}
      - {series: 'eddyline_lag_records{topic="rejected"}', values: 0x240}
    promql_expr_test:
      - expr: &silent count by (topic) (ALERTS{alertname="EddylineTopicSilent", alertstate="firing"})
        eval_time: 48m
        exp_samples: [{labels: '{topic="stopped"}', value: 1}]
      - {expr: *silent, eval_time: 225m, exp_samples: [{labels: '{topic="stopped"}', value: 1}]}
      - {expr: *silent, eval_time: 235m, exp_samples: []}

  - name: a slow topic that has had nothing for a day
    interval: 1m
    input_series:
      - {series: 'eddyline_records_total{topic="slow"}', values: 0+0.25x480 120x1450}
      - {series: 'eddyline_lag_records{topic="slow"}', values: 0x1930}
    promql_expr_test:
      - {expr: *silent, eval_time: 20h, exp_samples: []}
      - {expr: *silent, eval_time: 1925m, exp_samples: [{labels: '{topic="slow"}', value: 1}]}

  - name: a notifier that is dead, one that is cut off, and one that works
    interval: 1m
    input_series:
      - {series: 'up{job="drift-notifier", instance="dead"}', values: 0x6}
      - {series: 'eddyline_notifier_last_success_timestamp_seconds{instance="cut off"}', values: 0x6}
      - {series: 'eddyline_notifier_last_success_timestamp_seconds{instance="well"}', values: 0+60x6}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="EddylineNotifierDown", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{instance="dead"}', value: 1}, {labels: '{instance="cut off"}', value: 1}]

  - name: a worker that fails its scrapes, a job that vanishes, and a job that only scales down
    interval: 1m
    input_series:
      - {series: 'up{job="eddyline-failing", instance="a"}', values: 1 1 0x10}
      - {series: 'up{job="eddyline-vanished", instance="b"}', values: 1 1 stale}
      - {series: 'up{job="eddyline", instance="c"}', values: 1 1 stale}
      - {series: 'up{job="eddyline", instance="d"}', values: 1x12}
      - {series: 'up{job="unrelated", instance="e"}', values: 0x12}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="EddylineWorkerDown", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{job="eddyline-failing"}', value: 1}
          - {labels: '{job="eddyline-vanished"}', value: 1}

  - name: no worker was ever found
    interval: 1m
    input_series:
      - {series: 'up{job="unrelated"}', values: 1x5}
    promql_expr_test:
      - expr: count(ALERTS{alertname="EddylineWorkerDown", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a frozen loop, a loop that cannot commit, and an idle worker
    interval: 1m
    input_series:
      - {series: 'eddyline_last_progress_timestamp_seconds{instance="frozen"}', values: 0x10}
      - {series: 'eddyline_last_progress_timestamp_seconds{instance="blocked"}', values: 0+60x10}
      - {series: 'eddyline_last_commit_timestamp_seconds{instance="blocked"}', values: 0x10}
      - {series: 'eddyline_lag_records{instance="blocked", topic="t"}', values: 50x10}
      - {series: 'eddyline_last_progress_timestamp_seconds{instance="idle"}', values: 0+60x10}
      - {series: 'eddyline_last_commit_timestamp_seconds{instance="idle"}', values: 0x10}
      - {series: 'eddyline_lag_records{instance="idle", topic="t"}', values: 0x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="EddylineWorkerStalled", alertstate="firing"})
        eval_time: 9m
        exp_samples: [{labels: '{instance="frozen"}', value: 1}, {labels: '{instance="blocked"}', value: 1}]

  - name: a worker with no features, one that fails and restores in turn, and one that only restarts
    interval: 1m
    input_series:
      - {series: 'eddyline_unready{instance="junk", reason="choosing_features"}', values: 1x7}
      - {series: 'eddyline_unready{instance="aborting", reason="not_committing"}', values: 1 0 1 0 1 0 1 0}
      - {series: 'eddyline_unready{instance="aborting", reason="restoring"}', values: 0 1 0 1 0 1 0 1}
      - {series: 'eddyline_unready{instance="restarted", reason="restoring"}', values: 0 1 1 0 0 1 1 1}
      - {series: 'eddyline_unready{instance="idle", reason="not_committing"}', values: 0x7}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="EddylineWorkerNotReady", alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{instance="junk"}', value: 1}, {labels: '{instance="aborting"}', value: 1}]

  - name: lag that grows, and a backlog that shrinks
    interval: 1m
    input_series:
      - {series: 'eddyline_lag_records{topic="growing"}', values: 0+1000x20}
      - {series: 'eddyline_lag_seconds{topic="growing"}', values: 0+30x20}
      - {series: 'eddyline_lag_records{topic="backlog"}', values: 90000-1000x20}
      - {series: 'eddyline_lag_seconds{topic="backlog"}', values: 9000x20}
    promql_expr_test:
      - expr: count by (topic) (ALERTS{alertname="EddylineLagGrowing", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{topic="growing"}', value: 1}]

  - name: a change of shape, and the odd bad record
    interval: 1m
    input_series:
      - {series: 'eddyline_rejects_total{topic="changed", reason="wrong_length"}', values: 0+600x12}
      - {series: 'eddyline_records_total{topic="changed"}', values: 5000x12}
      - {series: 'eddyline_rejects_total{topic="fine", reason="not_json"}', values: 0+1x12}
      - {series: 'eddyline_records_total{topic="fine"}', values: 0+600x12}
    promql_expr_test:
      - expr: count by (topic, reason) (ALERTS{alertname="EddylineRejects", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{topic="changed", reason="wrong_length"}', value: 1}]

  - name: a journal that has outgrown its snapshot, and a slow topic
    interval: 1m
    input_series:
      - {series: 'eddyline_snapshot_age_seconds{topic="stale"}', values: 0+60x30}
      - {series: 'eddyline_snapshot_bytes{topic="stale"}', values: 1000x30}
      - {series: 'eddyline_journal_bytes{topic="stale"}', values: 0+200x30}
      - {series: 'eddyline_snapshot_age_seconds{topic="slow"}', values: 0+60x30}
      - {series: 'eddyline_snapshot_bytes{topic="slow"}', values: 1000x30}
      - {series: 'eddyline_journal_bytes{topic="slow"}', values: 0+5x30}
    promql_expr_test:
      - expr: count by (topic) (ALERTS{alertname="EddylineSnapshotStale", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{topic="stale"}', value: 1}]

  - name: a warm-up that never ends, and one that does
    interval: 1m
    input_series:
      - {series: 'eddyline_models{topic="stuck", phase="watching"}', values: 0x70}
      - {series: 'eddyline_models{topic="slow", phase="watching"}', values: 0x50 1x20}
    promql_expr_test:
      - expr: count by (topic) (ALERTS{alertname="EddylineWarmUpStuck", alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{topic="stuck"}', value: 1}]
