"""The commands that delete, copy and move agents."""

import sys
from dataclasses import asdict
from typing import Any

import click

from tabq.cli.common import json_option, print_json, settings_options, with_client
from tabq.client import Client
from tabq.offline.logs.sources import CHOICES
from tabq.remote.agent import Agent
from tabq_core.limits import WARM_START_VISITS

_replace_option = click.option("--replace", is_flag=True, help="Atomically replace an agent with that id.")


@click.command()
@click.argument("agent", required=False)
@click.option("--prefix", help="Delete every agent whose id starts with this.")
@json_option
@with_client
def delete(client: Client, agent: str | None, prefix: str | None, as_json: bool) -> None:
    """Delete an agent, or all those under a prefix."""
    if (agent is None) == (prefix is None):
        raise click.UsageError("give either AGENT or --prefix")
    if agent is None:
        deleted = client.delete_agents(prefix or "")
    else:
        client.agent(agent).delete()
        deleted = [agent]
    if as_json:
        print_json(deleted)
    else:
        click.echo("\n".join(f"Deleted {each}" for each in deleted) or f"No agent's id starts with {prefix}")


@click.command()
@click.argument("agent")
@click.argument("file", required=False)
@click.option("--format", type=click.Choice(["jsonl", "csv"]), help="[default: csv if FILE ends so, else jsonl]")
@click.option("--raw", is_flag=True, help="In CSV, also give the values of actions that may not be chosen.")
@with_client
def export(client: Client, agent: str, file: str | None, format: str | None, raw: bool) -> None:
    """Write a whole agent as JSON Lines, or its table as CSV, to FILE or standard output."""
    path = file or "-"
    client.agent(agent).export(sys.stdout.buffer if path == "-" else path, format, masked=not raw)


@click.command("import")
@click.argument("agent")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("--state", metavar="COLUMN", help="A table's state column, or several: a,b. '' numbers the rows from 0.")
@click.option("--values", metavar="COLUMN", help="A table's columns of Q-values: left,right. Others are left out.")
@click.option("--text", metavar="COLUMN", help="A table's columns to read exactly as they are written.")
@click.option("--header", metavar="NAMES", help="The names of all the columns, for a table with no header.")
@click.option("--decimal", type=click.Choice(CHOICES["decimal"]), help="A table's decimal mark, if it is unclear.")
@click.option(
    "--visits",
    type=click.IntRange(0),
    help=f"How many updates each of a table's values counts as. [default: {WARM_START_VISITS}]",
)
@_replace_option
@json_option
@with_client
@settings_options
def import_(
    client: Client, agent: str, file: str, replace: bool, as_json: bool, settings: dict[str, Any], **options: Any
) -> None:
    """Make a new agent from an export, or from a Q-table in CSV: a state column, and a column for each action."""
    if reserved := settings.keys() & {"id", "path", "replace"}:
        raise click.UsageError(f"--set: {min(reserved)} is not one of an agent's settings")
    table_options = {name: value for name, value in options.items() if value is not None}
    _print_created(client.import_agent(agent, file, replace=replace, **table_options | settings), as_json)


@click.command()
@click.argument("agent")
@click.argument("new")
@click.option("--frozen", is_flag=True, help="Freeze the copy, as a checkpoint or an opponent.")
@_replace_option
@json_option
@with_client
@settings_options
def fork(
    client: Client, agent: str, new: str, frozen: bool, replace: bool, as_json: bool, settings: dict[str, Any]
) -> None:
    """Copy an agent, with its visits and counters."""
    _print_created(
        client.agent(agent).fork(new, replace=replace, **settings | ({"frozen": True} if frozen else {})), as_json
    )


def _print_created(agent: Agent, as_json: bool) -> None:
    info = agent.info()
    if as_json:
        print_json(asdict(info))
    else:
        click.echo(f"Created {info.id}: {info.states:,} states, {info.steps:,} steps")
