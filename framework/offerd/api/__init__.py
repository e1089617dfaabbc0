"""HTTP: the server, its schema and the async client, all derived from the operations."""
