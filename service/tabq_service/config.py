"""The server's settings. Each is an option of `tabq-server` and a TABQ_* variable."""

import os
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path
from pydantic import Field, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class Config(BaseSettings):
    """The server's settings, read from TABQ_* environment variables."""

    model_config = SettingsConfigDict(env_prefix="TABQ_", env_ignore_empty=True, use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs --token or --no-auth."""
    port: int = Field(8700, ge=1, le=65535)
    """The port to listen on."""
    workers: int = Field(min(4, os.cpu_count() or 1), ge=1)
    """Worker processes."""
    redis_url: str = Field("", repr=False)
    """redis://, rediss://, unix://, redis+cluster:// or rediss+cluster://. Without it, a private Redis starts."""
    data_dir: Path = user_data_path("tabq")
    """Where the private Redis keeps its data."""
    token: str = Field("", pattern=r"^[!-~]*$", repr=False)
    """The bearer token that callers must send."""
    read_token: str = Field("", pattern=r"^[!-~]*$", repr=False)
    """A second token, which may read and act, and may change nothing."""
    no_auth: bool = False
    """Listen beyond loopback with no token."""
    allow_hosts: str = ""
    """Host names that callers without a token may use besides localhost and IP addresses, with commas."""
    allow_origins: str = ""
    """Origins of web pages that may call the service, with commas."""
    max_states: int = Field(10_000_000, ge=1)
    """The maximum number of states in one agent."""
    max_import_bytes: int = Field(8 * 2**30, ge=1)
    """The largest export file to import."""
    max_plan_outcomes: int = Field(2_000_000, ge=1)
    """The maximum number of remembered outcomes that a plan loads."""
    plan_seconds: float = Field(60, gt=0)
    """How long a plan may take to converge."""
    upload_seconds: float = Field(30, gt=0)
    """How long an upload or a download may stall."""
    log_level: Literal["debug", "info", "warning", "error"] = "warning"
    """debug, info, warning or error."""

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_links(cls, port: Any) -> Any:
        """Kubernetes sets TABQ_PORT=tcp://10.0.0.1:8700 in every pod near a Service named tabq."""
        return cls.model_fields["port"].default if str(port).startswith("tcp://") else port

    @field_validator("read_token")
    @classmethod
    def _check_read_token(cls, read_token: str, others: ValidationInfo) -> str:
        if read_token and others.data.get("token") in ("", read_token):
            raise ValueError("requires a different --token as well, since otherwise any caller could write")
        return read_token
