"""The services' settings. Each can come from the environment, as SHARDFIT_ and its name in capitals."""

import ssl
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import DirectoryPath, Field, FilePath, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from shardfit.messages.codec import ARROW, JSON
from shardfit.transport.address import DEFAULT_PORT, DEFAULT_URL, check_token, is_loopback, parse_url
from shardfit.util.resources import count_cores, count_memory_bytes

DNS_PREFIX = "dns+"


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHARDFIT_", env_ignore_empty=True, hide_input_in_errors=True)

    host: str = "127.0.0.1"
    port: int = Field(0, ge=0, le=65535)
    token: SecretStr | None = None
    predict_token: SecretStr | None = None
    """A second token, which may score rows and do nothing else."""
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    stall_seconds: float = Field(60.0, gt=0)
    """How long a client may be silent before its request is whole."""
    exit_with_stdin: bool = False
    """Stop once standard input closes, which is how a child learns that its launcher has died."""

    @property
    def bearer(self) -> str | None:
        return self.token.get_secret_value() if self.token else None

    @property
    def predict_bearer(self) -> str | None:
        return self.predict_token.get_secret_value() if self.predict_token else None

    @model_validator(mode="after")
    def _check_predict_token(self) -> Self:
        if self.predict_token and (not self.bearer or self.token == self.predict_token):
            raise ValueError("SHARDFIT_PREDICT_TOKEN limits nothing unless SHARDFIT_TOKEN is set to another secret")
        check_token(self.predict_bearer)  # refuses a token that no client could send
        return self

    @model_validator(mode="after")
    def _check_exposure(self) -> Self:
        if not self.bearer and not is_loopback(self.host):
            raise ValueError(f"host={self.host!r} is open to other machines: set SHARDFIT_TOKEN to a secret first")
        check_token(self.bearer)  # refuses a token that no client could send
        if self.tls_cert or self.tls_key:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert or "", self.tls_key, password="")
            except OSError:
                raise ValueError("--tls-cert and --tls-key need a PEM certificate and its unencrypted key") from None
        return self


class DatasplitSettings(ServiceSettings):
    port: int = Field(DEFAULT_PORT + 1, ge=0, le=65535)
    state: Path = Path("shardfit-state/datasplit")
    allow: Annotated[list[str], NoDecode] = []
    """Folders and URI prefixes whose files users may register. In the environment, commas separate them."""
    allow_write: Annotated[list[str], NoDecode] = []
    """Folders and URI prefixes under which scoring jobs may write."""
    max_upload_bytes: int = Field(64 << 30, ge=0)
    max_cache_bytes: int = Field(64 << 30, ge=0)
    share_state: bool = False
    """Whether to use a folder inside `state` if another datasplit has that, as Compose's replicas of a volume do."""

    @field_validator("allow", "allow_write", mode="before")
    @classmethod
    def _split(cls, allow: str | list[str]) -> list[str]:
        return [root for root in (map(str.strip, allow.split(",")) if isinstance(allow, str) else allow) if root]


class AggregatorSettings(ServiceSettings):
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    state: Path = Path("shardfit-state/aggregator")
    datasplit: Annotated[list[str], NoDecode] = Field([f"http://127.0.0.1:{DEFAULT_PORT + 1}"], min_length=1)
    """URLs, which commas may separate. One that begins with `dns+` stands for every address of its host."""
    lease_seconds: float = Field(5.0, gt=0)
    max_running_jobs: int | None = Field(None, ge=1)
    checkpoint_seconds: float = Field(3.0, ge=0)
    max_store_bytes: int = Field(4 << 30, ge=0)
    stream_log_bytes: int = Field(64 << 20, ge=0)
    daemon_host: str = "127.0.0.1"
    """Where streams' daemons listen. It does not follow `host`, since their protocol has no token."""
    model_cache_bytes: int = Field(256 << 20, ge=0)
    job_retention_days: float | None = Field(None, gt=0, le=36_500)
    dataset_retention_days: float | None = Field(None, gt=0, le=36_500)
    model_retention_days: float | None = Field(None, gt=0, le=36_500)

    @field_validator("datasplit", mode="before")
    @classmethod
    def _split(cls, given: str | list[str]) -> list[str]:
        urls = [url.strip() for url in (given if isinstance(given, str) else ",".join(given)).split(",")]
        return list(dict.fromkeys(filter(None, urls)))

    @field_validator("datasplit")
    @classmethod
    def _check_reach(cls, urls: list[str]) -> list[str]:
        if len({is_loopback(parse_url(url.removeprefix(DNS_PREFIX)).host) for url in urls}) > 1:
            raise ValueError("datasplits call each other at these URLs, so either all or none must be on loopback")
        return urls


class ServeSettings(ServiceSettings):
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)

    @property
    def bearer(self) -> str | None:
        """The token for every route. This service does little but score, so the predict token may be its only one."""
        return super().bearer or self.predict_bearer


def default_memory_budget(memory_bytes: int | None = None) -> int:
    """Return a worker's budget, given the memory that there is. By default, that is all this process may use."""
    return (memory_bytes or count_memory_bytes()) * 3 // 4


class WorkerSettings(ServiceSettings):
    memory_bytes: int = Field(default_factory=default_memory_budget, ge=0, le=2**53)
    threads: int = Field(default_factory=count_cores, ge=1, le=4096)
    scratch: DirectoryPath | None = None
    """The folder for shards that exceed the memory budget. By default, the system's temporary folder."""
    aggregator: str = DEFAULT_URL
    advertise: str | None = None
    wire: Literal["arrow", "json"] = "arrow"
    """The encoding of batches and statistics. JSON is slow, but can be read by eye."""

    @property
    def media_type(self) -> str:
        return ARROW if self.wire == "arrow" else JSON
