"""The job scheduler. It sees the cluster only through `Hosts`, as any plugin does."""
