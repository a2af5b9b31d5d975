# Two API nodes behind nginx and two workers, on PostgreSQL and SeaweedFS.
#
#     NEUROND_TOKEN=... STORAGE_PASSWORD=... docker compose -f deploy/compose.yaml up --build
x-node: &node
  image: neurond
  pull_policy: never
  restart: unless-stopped
  deploy: {replicas: 2}
  depends_on:
    postgres: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}
  environment:
    NEUROND_TOKEN: ${NEUROND_TOKEN:?choose a token}
    NEUROND_DATABASE_URL: postgres://neurond@postgres/neurond
    PGPASSWORD: ${STORAGE_PASSWORD:?choose a password for the database and the S3 store}
    NEUROND_BLOB_URL: s3://neurond
    AWS_ENDPOINT: http://s3:8333
    AWS_ACCESS_KEY_ID: neurond
    AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD}

services:
  api:
    <<: *node
    # The workers use the same image.
    build: ..
    command: [serve, --role, api]

  worker:
    <<: *node
    command: [serve, --role, worker]

  proxy:
    image: nginx:stable-alpine
    restart: unless-stopped
    # nginx looks up the nodes' addresses only when it starts.
    depends_on:
      api: {condition: service_started, restart: true}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: neurond
      POSTGRES_PASSWORD: ${STORAGE_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, neurond]
      interval: 2s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -ip=s3, -ip.bind=0.0.0.0, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment:
      AWS_ACCESS_KEY_ID: neurond
      AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD}
    volumes: ["s3:/data"]

  bucket:
    image: chrislusf/seaweedfs:4.18
    depends_on: [s3]
    entrypoint: [sh, -c]
    command:
      - >-
        until echo s3.bucket.list | weed shell -master s3:9333 | grep -q neurond;
        do echo 's3.bucket.create -name neurond' | weed shell -master s3:9333; sleep 1; done

volumes:
  postgres:
  s3:
