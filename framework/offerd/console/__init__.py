"""The console: aiomonitor, attached to the live daemon."""
