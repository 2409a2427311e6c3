# Paper trading on one machine, with everything to watch it. See docs/guides/deployment.md.
name: onceward

x-onceward: &onceward
  image: onceward:0.1.0
  pull_policy: never
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  volumes: ["./compose:/etc/onceward:ro"]
  environment: &environment
    # Not OTEL_EXPORTER_OTLP_ENDPOINT, which would send metrics there too. Jaeger takes none.
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces
    ONCEWARD_WEBHOOK: ${ONCEWARD_WEBHOOK:-}
  depends_on:
    kafka: {condition: service_healthy}
    paper: {condition: service_started}

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 15s
      timeout: 15s
      start_period: 60s

  paper:
    <<: *onceward
    # Only here: Compose builds in parallel, and several builds of one tag collide.
    build: {context: .., dockerfile: infra/Dockerfile}
    command: [paper, --port, "9000", --data-dir, /var/lib/onceward/paper]
    volumes: ["paper:/var/lib/onceward"]
    depends_on: {}

  dedup:
    <<: *onceward
    command: [run, dedup]

  # The paper venue listens on loopback only, so these two share its network.
  placement:
    <<: *onceward
    command: [run, placement]
    network_mode: service:paper

  reconciler:
    <<: *onceward
    command: [run, reconciler]
    network_mode: service:paper

  gateway:
    <<: *onceward
    command: [run, gateway]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./compose:/etc/onceward:ro", "gateway:/var/lib/onceward"]
    environment:
      <<: *environment
      ONCEWARD_TOKEN: ${ONCEWARD_TOKEN:?Set it to the password of the dashboard. Try openssl rand -hex 24}

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - ./onceward_infra/prometheus:/etc/onceward_infra/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./onceward_infra/grafana:/etc/grafana/dashboards:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/onceward.json

volumes: {kafka: {}, paper: {}, gateway: {}, prometheus: {}}
