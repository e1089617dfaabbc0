"""Benchmarks of offerd against its peers. Run them with `python -m benchmarks`."""
