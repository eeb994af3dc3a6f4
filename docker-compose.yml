# SHARDFIT_TOKEN=$(openssl rand -hex 16) docker compose up    # for more datasplits, add --scale datasplit=3
name: shardfit

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  read_only: true
  environment: &environment
    XDG_CACHE_HOME: /tmp/cache  # for the kernels of a CPU of another type than the one that built the image
    SHARDFIT_HOST: 0.0.0.0
    SHARDFIT_PORT: "8700"
    SHARDFIT_TOKEN: ${SHARDFIT_TOKEN:?set it to a secret that clients will send, such as the output of openssl rand -hex 16}
    SHARDFIT_PREDICT_TOKEN: ${SHARDFIT_PREDICT_TOKEN:-}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client, os; c = http.client.HTTPConnection("127.0.0.1", int(os.environ["SHARDFIT_PORT"]), timeout=3); c.request("GET", "/healthz"); exit(c.getresponse().status != 200)
    interval: 5s
    start_period: 60s

services:
  datasplit:
    <<: *service
    command: [datasplit, --state, /state, --share-state]  # replicas have the same volume
    environment:
      <<: *environment
      # Each of these is passed on only if it is set.
      SHARDFIT_ALLOW:
      SHARDFIT_ALLOW_WRITE:
      SHARDFIT_MAX_CACHE_BYTES:
      SHARDFIT_MAX_UPLOAD_BYTES:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
      AWS_ENDPOINT_URL_S3:
    volumes: [datasplit:/state, /tmp]

  aggregator:
    <<: *service
    command: [aggregator, --state, /state, --datasplit, "dns+http://datasplit:8700"]
    environment:
      <<: *environment
      SHARDFIT_MAX_RUNNING_JOBS:
      SHARDFIT_JOB_RETENTION_DAYS:
      SHARDFIT_DATASET_RETENTION_DAYS:
      SHARDFIT_MODEL_RETENTION_DAYS:
    volumes: [aggregator:/state, /tmp]
    ports: ["${SHARDFIT_PUBLISH:-127.0.0.1:8700}:8700"]
    depends_on:
      datasplit: {condition: service_healthy}

  worker:
    <<: *service
    command: [worker, --aggregator, "http://aggregator:8700"]
    volumes: [/tmp]  # on disk and not in memory, since shards spill there
    depends_on:
      aggregator: {condition: service_healthy}

volumes:
  datasplit:
  aggregator:
