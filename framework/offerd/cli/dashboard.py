"""`offerd dashboard`."""

from urllib.parse import quote

from offerd.cli.client import LOCAL, Client


def dashboard(*, client: Client = LOCAL) -> None:
    """Print a link to the dashboard.

    The link holds your token, so share it as you would the token.
    """
    url, token = client.leader()
    link = f"{url}/#token={quote(token, safe='')}"
    client.show({"url": link}, lambda: link)
