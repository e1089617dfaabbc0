"""Keeps users' and Mesos's text from acting on the terminal."""

import sys


def plain(text: str, keep: str = "") -> str:
    """Spell out control and other invisible characters, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def complain(message: str) -> None:
    print(f"offerd: {plain(message)}", file=sys.stderr)
