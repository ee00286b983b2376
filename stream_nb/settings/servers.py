"""The HTTP servers that show events: POST /predict, and the review page."""

import ipaddress
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, SecretStr, model_validator

from stream_nb.errors import InputError, printable
from stream_nb.settings.base import Section
from stream_nb.settings.secrets import not_both, read_secret

Port = Annotated[int, Field(ge=0, le=65535)]


class _Guarded(Section):
    token: SecretStr | None = None
    """The token that callers must give."""
    token_file: Path | None = None
    """A file with that token."""

    @model_validator(mode="after")
    def _has_one_token(self) -> Self:
        not_both(self, "token")
        return self

    def read_token(self) -> str | None:
        token = read_secret(self.token, self.token_file)
        if token == "":
            raise InputError(printable(f"{self.token_file} is empty; put the token in it"))
        return token


class ApiSettings(_Guarded):
    port: Port | None = None
    """Serve `POST /predict` on this port."""
    host: str = "127.0.0.1"
    """Any address but loopback needs a token."""

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if self.port is not None and not (self.token or self.token_file or is_loopback(self.host)):
            raise ValueError("a host other than loopback needs api.token or api.token_file")
        return self


class ReviewSettings(_Guarded):
    port: Port = 8081
    """The review page's port. 0 takes a free one."""
    host: str = "127.0.0.1"
    """Any address but loopback needs a token or `user_header`."""
    user_header: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    """The header in which a login proxy names the reviewer."""
    topic: str | None = None
    """The input that answers go to. Unset: the first that takes plain labels."""

    def check_guarded(self) -> None:
        """Only the review server calls it, since workers share its config and not its token."""
        if not (self.token or self.token_file or self.user_header or is_loopback(self.host)):
            raise InputError(
                "setting review.host: an address other than loopback needs review.token, "
                "review.token_file or, behind a proxy that logs people in, review.user_header"
            )


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
