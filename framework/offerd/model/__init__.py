"""Plain values: quantities, Mesos messages, filters, tasks, replies and errors."""
