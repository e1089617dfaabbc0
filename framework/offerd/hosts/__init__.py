"""The host service: the interface to the pool, for plugins, HTTP, the client and the console."""
