"""The `[api]` settings."""

from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from offerd.model.validation import Address, Model


def _usable_token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not text or not text.isascii() or not text.isprintable():
        raise ValueError("a token is printable ASCII")
    return SecretStr(text)


class ApiSettings(Model):
    listen: Address = Field("127.0.0.1:7433", description="`host:port` for the HTTP API; port 0 takes a free one")
    token: Annotated[SecretStr, AfterValidator(_usable_token)] | None = Field(
        None, description="The API's token, also read from OFFERD_TOKEN; by default one is made in the state folder"
    )
