# One node. `docker compose exec neurond neurond token` prints the token that it generated.
services:
  neurond:
    build: .
    image: neurond
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["data:/data"]

volumes:
  data:
