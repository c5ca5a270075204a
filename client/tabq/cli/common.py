"""What the commands share: connecting, settings, errors and printing."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tabq.client import DEFAULT_URL, Client
from tabq_core.errors import Error

Command = Callable[..., None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_client(command: Command) -> Command:
    """Add --url and --token to `command`, pass it a `Client` first, and print its errors as messages."""

    @click.option("--url", envvar="TABQ_URL", help=f"The service. [default: TABQ_URL, or {DEFAULT_URL}]")
    @click.option("--token", envvar="TABQ_TOKEN", help="Its bearer token. [default: TABQ_TOKEN]")
    @functools.wraps(command)
    def run(url: str | None, token: str | None, **options: Any) -> None:
        try:
            command(Client(url, token), **options)
        except BrokenPipeError:
            raise  # click ends quietly
        except (Error, OSError) as error:
            raise click.ClickException(str(error)) from None

    return run


def settings_options(command: Command) -> Command:
    """Adds options for an agent's settings, and passes those given as `settings`."""

    @click.option("--alpha", type=_parse_value, metavar="JSON", help="The step size: a number or a schedule.")
    @click.option(
        "--epsilon", type=_parse_value, metavar="JSON", help="The probability of exploring: a number or a schedule."
    )
    @click.option("--algorithm", help="Such as dyna_q, which needs the fewest steps. [default: q_learning]")
    @click.option("--gamma", type=float, help="The discount.")
    @click.option(
        "--set", "others", multiple=True, metavar="NAME=VALUE", help="Any other setting, such as frozen=true."
    )
    @functools.wraps(command)
    def run(*arguments: Any, others: tuple[str, ...], **options: Any) -> None:
        named = {name: options.pop(name) for name in ("alpha", "epsilon", "algorithm", "gamma")}
        settings = {name: value for name, value in named.items() if value is not None} | parse_assignments(others)
        command(*arguments, settings=settings, **options)

    return run


def parse_assignments(pairs: Iterable[str]) -> dict[str, Any]:
    """Return the values of NAME=VALUE `pairs`, by name. Raises `click.UsageError` for a malformed pair."""
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.UsageError(f"expected NAME=VALUE, not {pair!r}")
        values[name] = _parse_value(value)
    return values


def _parse_value(text: str) -> Any:
    """JSON, or else a word. Python's `False` must not become text, which would count as true."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def print_json(value: Any) -> None:
    """Print `value` as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def format_value(value: Any) -> str:
    """Return a state or label as text, with terminal control characters escaped."""
    text = json.dumps(value, ensure_ascii=False)
    if not text.isprintable():
        return json.dumps(value)
    return value if isinstance(value, str) and value.isidentifier() else text


def print_table(columns: Iterable[str], rows: Iterable[Iterable[str]], title: str = "") -> None:
    """Print `rows` under the headings `columns`, and under `title` if there is one."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, column in enumerate(columns):
        table.add_column(Text(column), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    if title:
        console.print(Text("\n" + title, "bold"))
    console.print(table)
