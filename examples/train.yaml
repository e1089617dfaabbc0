# Four workers that start together or not at all. Each learns its rank and its peers.
name: train
command: echo "rank $OFFERD_RANK of $OFFERD_INSTANCES, with peers $OFFERD_PEERS"
instances: 4
gang: true
resources: {cpus: 2, mem: 1GiB}
ports: [peer]
retries: 1
