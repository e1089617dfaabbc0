"""Keyed records, written in batches."""
