# SHARDFIT_TOKEN=$(openssl rand -hex 16) docker compose up    # for more datasplits, add --scale datasplit=3
name: shardfit

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  environment:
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
    volumes: [datasplit:/state]

  aggregator:
    <<: *service
    command: [aggregator, --state, /state, --datasplit, "dns+http://datasplit:8700"]
    volumes: [aggregator:/state]
    ports: ["${SHARDFIT_PUBLISH:-127.0.0.1:8700}:8700"]
    depends_on:
      datasplit: {condition: service_healthy}

  worker:
    <<: *service
    command: [worker, --aggregator, "http://aggregator:8700"]
    depends_on:
      aggregator: {condition: service_healthy}

volumes:
  datasplit:
  aggregator:
