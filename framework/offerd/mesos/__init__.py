"""The client of the Mesos master's HTTP scheduler and operator APIs."""
