# Who is told what. docs/alerts.md shows how to add Slack and PagerDuty to the receivers.
templates: [eddyline.tmpl]

route:
  receiver: warnings
  group_by: [alertname, job, topic]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    # The notifier reports the same episodes, and EddylineNotifierDown fires if it cannot.
    - matchers: ['alertname =~ "EddylineClusterDrifting|EddylineDriftStarted"']
      receiver: nobody

    # Not by key, kind or severity, so that one fault on many machines is one notification.
    # By field, so that an episode that stays open for days does not hide a fault elsewhere.
    - matchers: ['alertname = "EddylineDrift"']
      receiver: drift
      group_by: [alertname, group, topic, field]

    - matchers: ['severity = "critical"']
      receiver: outages

inhibit_rules:
  # Models that get no records cannot warm up.
  - source_matchers: ['alertname = "EddylineTopicSilent"']
    target_matchers: ['alertname = "EddylineWarmUpStuck"']
    equal: [job, topic]
  - source_matchers: ['alertname = "EddylineWorkerStalled"']
    target_matchers: ['alertname = "EddylineWorkerNotReady"']
    equal: [job, instance]

# A receiver with no integration tells no one. Its alerts still show on Alertmanager's own page.
receivers:
  - name: nobody
  - name: drift
  - name: outages
  - name: warnings
