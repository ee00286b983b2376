# A whole trial installation, on synthetic events:
#
#   docker compose -f deploy/compose.yaml up --build
#
# Grafana is then at http://localhost:3000. Nothing is secured, so ports stay on loopback.
# For the review page at http://localhost:8081, set REVIEW_TOKEN and add --profile review.
name: stream-nb

x-stream-nb: &stream-nb
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment: &settings
    STREAM_NB_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
    STREAM_NB_METRICS__HOST: 0.0.0.0
    STREAM_NB_DECISION__RULE: risk
    STREAM_NB_DECISION__LOSS: "{pass = {c2 = 1}, block = {c1 = 3}, review = {c1 = 0.3, c2 = 0.3}}"
    STREAM_NB_AUDIT__SHARE: "0.1"
    STREAM_NB_AUDIT__ALWAYS: review
    STREAM_NB_MODEL__HALF_LIFE: "5000"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /tmp/kafka-data
      KAFKA_LOG_RETENTION_MINUTES: 20
      KAFKA_LOG_ROLL_MS: 300000
    # A lone broker that restarts on its old data can leave a transaction hanging, which holds up
    # the workers for good. So the data is in memory, and every start is a new cluster.
    tmpfs: ["/tmp/kafka-data:mode=1777"]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  worker:
    <<: *stream-nb
    deploy:
      replicas: 2
    # Only a cache of the state in Kafka, which workers can share.
    volumes: ["cache:/var/lib/stream-nb"]
    depends_on:
      kafka: {condition: service_healthy, restart: true}
    restart: on-failure:3
    stop_grace_period: 45s
    healthcheck: &readiness
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/readyz")
      interval: 5s
      timeout: 5s
      # A restore without the cache can take minutes.
      start_period: 10m

  # A group may have only one.
  review:
    <<: *stream-nb
    profiles: [review]
    command: [stream-nb, review]
    environment:
      <<: *settings
      STREAM_NB_REVIEW__HOST: 0.0.0.0
      # Without it, the server refuses to start.
      STREAM_NB_REVIEW__TOKEN: ${REVIEW_TOKEN:-}
      STREAM_NB_WORKER__DIRECTORY: /tmp/cache
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      worker: {condition: service_healthy, restart: true}
    restart: on-failure:3
    healthcheck:
      <<: *readiness
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8081/readyz")

  # Labels come 200 events late, and the distribution changes every five minutes. Every tenth label
  # is left out, or each event would leave the review queue before a person could answer it.
  feed:
    <<: *stream-nb
    command:
      - sh
      - -c
      - >-
        stream-nb simulate --seed $$(date +%s) --events 10000000 --label-delay 200 --drift 30000
        | grep -v '0","time":[0-9]*,"label"'
        | stream-nb feed - --rate 200
    depends_on:
      worker: {condition: service_healthy, restart: true}

  prometheus:
    image: prom/prometheus:v3.13.1
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:13.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stream-nb.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  cache:
