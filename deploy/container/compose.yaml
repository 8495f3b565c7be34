# Kafka, Redis and any number of workers on one machine. In this folder:
#   docker compose up --build --detach --scale worker=4
#   docker compose run --rm cli run -- python3 -c 'print(6 * 7)'
# From the host, Kafka is at 127.0.0.1:9092 and Redis at 127.0.0.1:6379.
# For a gateway at 127.0.0.1:8080:
#   docker compose run --rm -T cli token research > tenants.ini
#   docker compose --profile gateway up --detach

x-mayfly: &mayfly
  image: mayfly
  environment:
    MAYFLY_BROKERS: kafka:29092
    MAYFLY_REDIS: redis://redis:6379
    MAYFLY_BLOB_STORE: /blobs
  volumes: [blobs:/blobs]

services:
  kafka:
    image: apache/kafka:4.1.2
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://:29092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:29092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_OFFSETS_RETENTION_MINUTES: 129600
      KAFKA_GROUP_COORDINATOR_APPEND_LINGER_MS: 0
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: /opt/kafka/bin/kafka-cluster.sh cluster-id --bootstrap-server 127.0.0.1:9092
      interval: 10s
      retries: 12

  redis:
    image: redis:7
    command: [redis-server, --save, ""]
    ports: ["127.0.0.1:6379:6379"]

  init:
    <<: *mayfly
    build: {context: ../.., dockerfile: deploy/container/Containerfile}
    command: [sh, -c, "chmod 1733 /blobs && mayfly init"]
    depends_on:
      kafka: {condition: service_healthy}

  cli:
    <<: *mayfly
    entrypoint: [mayfly]
    profiles: [cli]

  gateway:
    <<: *mayfly
    profiles: [gateway]
    command: [mayfly, serve, --listen, "0.0.0.0:8080", --tenants, /tenants.ini]
    ports: ["127.0.0.1:8080:8080"]
    volumes: [blobs:/blobs, ./tenants.ini:/tenants.ini:ro]
    user: mayfly
    restart: unless-stopped
    stop_grace_period: 40s
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    depends_on:
      init: {condition: service_completed_successfully}

  worker:
    <<: *mayfly
    restart: unless-stopped
    stop_grace_period: 40s
    # The worker takes its number of slots and its memory from these limits.
    cpus: 2
    mem_limit: 4g
    cap_drop: [ALL]
    cap_add: [SYS_ADMIN, SYS_CHROOT, SETUID, SETGID, SETPCAP,
              CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, MKNOD, NET_ADMIN]
    # Docker's profiles forbid the mounts that a jail is made of. Jobs get Mayfly's own filter.
    security_opt: [seccomp=unconfined, apparmor=unconfined, no-new-privileges]
    depends_on:
      init: {condition: service_completed_successfully}
      redis: {condition: service_started}

volumes:
  blobs:
  kafka:
