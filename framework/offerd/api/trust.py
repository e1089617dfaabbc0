"""Which certificates a client trusts. Client commands import this, so it stays quick to import."""

import os
import ssl
from pathlib import Path

from offerd.model.credentials import trusting
from offerd.store.folder import local_folders

CERTIFICATE = "certificate.pem"


def publish_certificate(cert_file: Path | None, state: Path) -> None:
    """Leave the daemon's own certificate, without its chain, for the clients on this machine."""
    if cert_file is None:
        return (state / CERTIFICATE).unlink(missing_ok=True)
    text = cert_file.read_text(errors="replace")
    own = text.partition(ssl.PEM_HEADER)[2].partition(ssl.PEM_FOOTER)[0]
    (state / CERTIFICATE).write_text(f"{ssl.PEM_HEADER}{own}{ssl.PEM_FOOTER}\n")
    return None


def trust(url: str, state: Path | None = None) -> ssl.SSLContext | None:
    """For a local daemon its own certificate, which need not name loopback. Else OFFERD_CA_FILE or the system's."""
    if not url.lower().startswith("https:"):
        return None
    for folder in local_folders(state):
        if (local := folder.daemon()) and local[0] == url:
            context = trusting(folder.path / CERTIFICATE, "the daemon's certificate")
            context.check_hostname = False
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            return context
    ca_file = os.environ.get("OFFERD_CA_FILE", "").strip()
    return trusting(Path(ca_file) if ca_file else None, "OFFERD_CA_FILE")
