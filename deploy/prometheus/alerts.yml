# Give each consumer group its own scrape job, with a name that starts with "eddyline".
# Prometheus serves each runbook_url when --web.user-assets names the docs folder.
groups:
  # The first two repeat what `eddyline notify` says, in less detail. Route them or it to people, not both.
  - name: eddyline-drift
    rules:
      - alert: EddylineClusterDrifting
        expr: max by (job, topic, model, cluster) (eddyline_cluster_drifting) == 1
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} of {{ $labels.model }} is drifting
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylineclusterdrifting"

      # Also covers what has no cluster series, and episodes that start and end between two scrapes.
      - alert: EddylineDriftStarted
        expr: sum by (job, topic, kind) (increase(eddyline_drift_events_total{status="started"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A drift of the kind "{{ $labels.kind }}" started on {{ $labels.topic }}
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylinedriftstarted"

      # A topic must have been busy for its silence to mean anything. Once pending, the alert holds itself,
      # or it would resolve as the busy hours left the window.
      - alert: EddylineTopicSilent
        expr: |
          sum by (job, topic) (increase(eddyline_records_total[15m])) == 0
          and on (job, topic) (
            sum by (job, topic) (increase(eddyline_records_total[2h])) >= 100
            or (
              sum by (job, topic) (increase(eddyline_records_total[1d])) == 0
              and sum by (job, topic) (increase(eddyline_records_total[7d])) >= 100
            )
            or ALERTS{alertname="EddylineTopicSilent"}
          )
          and on (job, topic) sum by (job, topic) (eddyline_lag_records) == 0
          unless on (job, topic) increase(eddyline_rejects_total[15m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The topic {{ $labels.topic }} has gone silent
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylinetopicsilent"

      - alert: EddylineNotifierDown
        expr: |
          up{job="drift-notifier"} == 0
          or time() - eddyline_notifier_last_success_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Drift is not reaching Alertmanager
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylinenotifierdown"

  - name: eddyline-worker
    rules:
      # A dead container drops out of discovery, and then has no `up` series to be 0.
      - alert: EddylineWorkerDown
        expr: |
          up{job=~"eddyline.*"} == 0
          or (
            group by (job) (last_over_time(up{job=~"eddyline.*"}[6h]))
            unless group by (job) (up{job=~"eddyline.*"})
          )
          or absent_over_time(up{job=~"eddyline.*"}[6h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: An Eddyline worker is down
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylineworkerdown"

      - alert: EddylineWorkerStalled
        expr: |
          time() - eddyline_last_progress_timestamp_seconds > 120
          or (
            time() - eddyline_last_commit_timestamp_seconds > 300
            and on (job, instance) (eddyline_lag_records > 0 or eddyline_restoring_partitions > 0)
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The worker {{ $labels.instance }} is up but gets nothing done
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylineworkerstalled"

      # Summed over the reasons, so that a worker that goes round between them fires too.
      - alert: EddylineWorkerNotReady
        expr: sum by (job, instance) (eddyline_unready) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The worker {{ $labels.instance }} is not ready; its /readyz says why
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylineworkernotready"

      - alert: EddylineLagGrowing
        expr: |
          sum by (job, topic) (deriv(eddyline_lag_records[10m])) > 0
          and max by (job, topic) (eddyline_lag_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The workers are falling behind on {{ $labels.topic }}
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylinelaggrowing"

      - alert: EddylineRejects
        expr: |
          sum by (job, topic, reason) (rate(eddyline_rejects_total[5m]))
          > on (job, topic) group_left () 0.01 * sum by (job, topic) (rate(eddyline_records_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of {{ $labels.topic }} is being rejected as {{ $labels.reason }}
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylinerejects"

      # Snapshots are taken by size, not by the clock, so age alone is normal on a slow topic.
      - alert: EddylineSnapshotStale
        expr: eddyline_snapshot_age_seconds > 900 and eddyline_journal_bytes > 2 * eddyline_snapshot_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The journal of {{ $labels.topic }} has outgrown its snapshots
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylinesnapshotstale"

      - alert: EddylineWarmUpStuck
        expr: sum by (job, topic) (eddyline_models{phase="watching"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No model of {{ $labels.topic }} has been able to test for drift for an hour
          runbook_url: "{{ $externalURL }}/user/alerts.md#eddylinewarmupstuck"
