# A GPU gang: 4 GPUs on one host, or on as many equal hosts as it takes. All members start, or none does.
# They find each other through OFFERD_PEERS and add up a number each, as a training step adds up gradients.
#
#     offerd submit allreduce.yaml --wait
#     offerd logs allreduce --instance 0
#
# For PyTorch, give torchrun $OFFERD_INSTANCES as --nnodes, $OFFERD_RANK as --node-rank and the first peer as its master.
name: allreduce
total_gpus: 4
resources: {cpus: 1, mem: 512MiB}
ports: [peer]
time_limit: 5m
retries: 2
command:
  - python3
  - -c
  - |
    import os, socket, time

    rank = int(os.environ["OFFERD_RANK"])
    peers = [peer.rsplit(":", 1) for peer in os.environ["OFFERD_PEERS"].split(",")]
    peers = [(host, int(port)) for host, port in peers]
    server = socket.create_server(peers[rank])

    for peer in peers:
        while (link := socket.socket()).connect_ex(peer):  # it may not be listening yet
            time.sleep(0.1)
        link.sendall(b"%d\n" % (rank + 1))

    total = sum(int(server.accept()[0].makefile().readline()) for _ in peers)
    print(f"rank {rank} of {len(peers)}: the sum is {total}")
