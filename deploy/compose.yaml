# Kafka, the worker, a feeder of drifting data, the notifier, Alertmanager, Prometheus and Grafana.
# See docs/deploy.md.
name: eddyline

x-eddyline: &eddyline
  build: ..
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    kafka:
      condition: service_healthy

services:
  kafka:
    image: apache/kafka:4.1.1
    hostname: kafka
    restart: unless-stopped
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # Setting one variable drops all of the image's defaults, so this is a whole configuration.
    environment:
      CLUSTER_ID: ZWRkeWxpbmUtc3RhY2stMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_LISTENERS: STACK://:29092,HOST://:9092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:29092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # The feeder never stops, so each partition is held to about 1 GiB. Snapshots are compacted, not expired.
      KAFKA_LOG_RETENTION_BYTES: 1073741824
      KAFKA_LOG_SEGMENT_BYTES: 134217728
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:29092"]
      interval: 15s
      timeout: 15s
      retries: 5
      start_period: 90s

  worker:
    <<: *eddyline
    command: [run]
    stop_grace_period: 40s
    env_file:
      - path: worker.env # any other EDDYLINE_* settings, such as credentials
        required: false
    environment:
      EDDYLINE_BROKERS: ${EDDYLINE_BROKERS:-kafka:29092}
      EDDYLINE_TOPIC: ${EDDYLINE_TOPIC:-features}
      EDDYLINE_LOG_FORMAT: json

  feeder:
    <<: *eddyline
    # Not variables: made-up rows must never follow the worker to a real cluster.
    command: [demo, --brokers, "kafka:29092", --topic, features]
    healthcheck:
      disable: true

  notifier:
    <<: *eddyline
    command: [notify]
    env_file:
      - path: worker.env
        required: false
    environment:
      EDDYLINE_BROKERS: ${EDDYLINE_BROKERS:-kafka:29092}
      EDDYLINE_ALERTMANAGER: http://alertmanager:9093
      EDDYLINE_RUNBOOK_URL: http://127.0.0.1:${PROMETHEUS_PORT:-9090}/user/alerts.md#eddylinedrift
      EDDYLINE_LOG_FORMAT: json

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:${ALERTMANAGER_PORT:-9093}
      # One instance needs no gossip.
      - --cluster.listen-address=
      # Silences, and the record of who was told what, reach the disk this often.
      - --data.maintenance-interval=1m
    ports: ["127.0.0.1:${ALERTMANAGER_PORT:-9093}:9093"]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # Each alert's runbook_url is a page of the manual, which Prometheus serves under /user/.
      - --web.external-url=http://127.0.0.1:${PROMETHEUS_PORT:-9090}
      - --web.user-assets=/docs
    restart: unless-stopped
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - ../docs:/docs:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    # Anyone who reaches the port may look, and no one can sign in, so there is no default password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/drift.json

volumes:
  alertmanager:
  kafka:
  prometheus:
