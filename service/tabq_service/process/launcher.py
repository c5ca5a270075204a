"""The `tabq-server` command: its options. It imports the rest late, since that cannot load on Windows."""

import os
import sys
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from tabq_core.errors import Error
from tabq_core.version import VERSION
from tabq_service.config import Config


def _build_options() -> list[click.Parameter]:
    return [
        click.Option(
            ["--" + name.replace("_", "-")],
            is_flag=field.annotation is bool or None,
            default=None,
            metavar={int: "N", float: "SECONDS", Path: "DIR"}.get(field.annotation),  # type: ignore[arg-type]
            help=f"{field.description}" + (f" [default: {field.default}]" if field.default else ""),
        )
        for name, field in Config.model_fields.items()
    ]


@click.command(params=_build_options())
@click.version_option(VERSION)
def main(**options: Any) -> None:
    """Serve tabular Q-learning over HTTP. Each option is also a variable: --redis-url is TABQ_REDIS_URL."""
    if sys.platform == "win32":
        raise click.ClickException("the service does not run on Windows; start it in WSL or Docker, and set TABQ_URL")
    from tabq_service.process import startup

    variables = {f"TABQ_{name.upper()}": str(value) for name, value in options.items() if value}
    os.environ.update(variables)
    try:
        config = Config()
    except ValidationError as error:
        problem = error.errors()[0]
        option, reason = str(problem["loc"][0]).replace("_", "-"), problem["msg"].removeprefix("Value error, ")
        raise click.UsageError(f"--{option}: {reason}") from None
    try:
        startup.serve(config)
    except (Error, OSError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
