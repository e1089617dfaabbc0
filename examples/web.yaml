# A service. Change this file and submit it again to roll the change out.
name: web
kind: service
command: python3 -m http.server --bind 127.0.0.1 $PORT_HTTP
instances: 2
resources:
  cpus: 0.5
  mem: 128MiB
ports: [http]
env:
  VERSION: 1.10
health_check:
  http: /
  interval: 1s
