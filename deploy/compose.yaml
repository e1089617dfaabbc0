# A one-machine cluster to try offerd on real Mesos:
#
#     docker compose -f deploy/compose.yaml up --build --detach
#     docker compose -f deploy/compose.yaml exec offerd offerd run -- hostname
#
# Mesos has no authentication here, so only offerd's port is published, on loopback.
services:
  zookeeper:
    image: zookeeper:3.8
    volumes:
      - zookeeper:/data

  master:
    image: ${MESOS_IMAGE:-mesos/mesos-centos:1.11.x}
    command: [mesos-master]
    environment:
      MESOS_ZK: zk://zookeeper:2181/mesos
      MESOS_QUORUM: "1"
      MESOS_HOSTNAME: master
      MESOS_WORK_DIR: /var/lib/mesos
    volumes:
      - master:/var/lib/mesos
    depends_on: [zookeeper]
    restart: unless-stopped

  agent:
    image: ${MESOS_IMAGE:-mesos/mesos-centos:1.11.x}
    command: [mesos-agent]
    environment:
      MESOS_MASTER: zk://zookeeper:2181/mesos
      MESOS_HOSTNAME: agent
      MESOS_WORK_DIR: /var/lib/mesos
      # The posix launcher needs no cgroups, and so no privileged container.
      MESOS_LAUNCHER: posix
      MESOS_SYSTEMD_ENABLE_SUPPORT: "false"
    depends_on: [master]
    restart: unless-stopped

  offerd:
    build: ..
    environment:
      OFFERD_MESOS__MASTER: zk://zookeeper:2181/mesos
    ports:
      - 127.0.0.1:7433:7433
    volumes:
      - offerd:/var/lib/offerd
    depends_on: [master]
    restart: on-failure

volumes:
  zookeeper:
  master:
  offerd:
