"""The flags of the commands that listen on a port, and the settings that they make."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import ValidationError
from typer import Option

from shardfit.errors import InvalidInputError
from shardfit.messages.codec import describe_errors
from shardfit_service.settings import ServiceSettings

Settings = TypeVar("Settings", bound=ServiceSettings)

Host = Annotated[
    str | None, Option(metavar="ADDRESS", help="Where to listen. Any but the default, 127.0.0.1, needs SHARDFIT_TOKEN.")
]
State = Annotated[Path | None, Option(metavar="DIR", help="Where to keep state. By default, in ./shardfit-state.")]
Allow = Annotated[
    list[str] | None, Option(metavar="DIR|URI", help="A place whose files users may register. Repeatable.")
]
AllowWrite = Annotated[
    list[str] | None, Option(metavar="DIR|URI", help="A place under which scoring jobs may write. Repeatable.")
]
Certificate = Annotated[Path | None, Option(metavar="PEM", help="Serve HTTPS with this certificate.")]
CertificateKey = Annotated[
    Path | None, Option(metavar="PEM", help="The certificate's key, unless its file holds that.")
]


def port_option(default: str) -> Any:
    return Option(metavar="P", help=f"By default, {default}.")


def read_settings(kind: type[Settings], **flags: Any) -> Settings:
    """Return a service's settings. A flag that was given comes before the environment."""
    try:
        return kind(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise InvalidInputError(describe_errors(error.errors())) from None
