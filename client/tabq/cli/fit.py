"""The command that learns from a log."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import click

from tabq.cli.common import Command, format_value, json_option, print_json, settings_options, with_client
from tabq.client import Client
from tabq.offline.evaluation import Report
from tabq.offline.fitting.result import FitResult
from tabq.offline.logs.cells import read_value
from tabq.offline.logs.numbers import NumberFormat
from tabq.offline.logs.roles import ROLES, format_option
from tabq.offline.logs.sources import CHOICES

_COLUMNS = {
    "state": "The state's column, or several: a,b.",
    "action": "The action's column.",
    "reward": "The reward's column.",
    "next_state": "The next state's columns. Without any, it is the state of the episode's following row.",
    "terminated": "True where the task ended.",
    "truncated": "True where a time limit cut the episode short.",
    "done": "True where the episode ended for either reason.",
    "continues": "The opposite of --done.",
    "discount": "0 where the task ended and 1 elsewhere, as in dm_env.",
    "first": "True in the first row of an episode.",
    "episode": "The columns that tell episodes apart.",
    "step": "A number that rises within each episode, to check the rows' order.",
    "mask": "The feasible actions: a flag for each, in one column or several.",
    "next_mask": "The same for the next state.",
    "duration": "How long the step took; it discounts by gamma**duration.",
    "weight": "How much each row counts: a count, or its outcome's probability.",
    "info": "An object that may hold TimeLimit.truncated and terminal_observation.",
    "final_state": "The real next state of a truncated row, where an autoreset replaced it.",
}
_VERDICTS = {
    "better": "The fitted policy is better than the logged one.",
    "worse": "The fitted policy is worse than the logged one.",
    "unclear": "It is unclear whether the fitted policy is better than the logged one.",
}


def _column_options(command: Command) -> Command:
    for role in reversed(ROLES):
        command = click.option(format_option(role), metavar="COLUMN", help=_COLUMNS[role])(command)
    return command


@click.command()
@click.argument("agent")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@_column_options
@click.option("--text", default="", metavar="COLUMN", help="Columns to read exactly as they are written.")
@click.option("--decimal", type=click.Choice(CHOICES["decimal"]), help="The decimal mark, if the file leaves it open.")
@click.option(
    "--episode-end",
    type=click.Choice(CHOICES["episode_end"]),
    help="What an episode's last row is, if it has no flag and no next state.",
)
@click.option(
    "--layout",
    type=click.Choice(CHOICES["layout"]),
    help="A row's state came before its action, or after it; each JSON field lists the steps of an episode; "
    "or the environment reset automatically.",
)
@click.option("--header", default="", metavar="NAMES", help="The names of all the columns, for a file with no header.")
@click.option("--caution", type=float, help="Standard errors to take off each value. [default: 2]")
@click.option("--actions", metavar="LIST", help="A count, or labels in order: wait,buy. [default: those in FILE]")
@click.option("--append", is_flag=True, help="Add to an agent that has already learned.")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar. [default: on a terminal]")
@json_option
@with_client
@settings_options
def fit(
    client: Client, agent: str, file: str, actions: str | None, as_json: bool, settings: dict[str, Any], **options: Any
) -> None:
    """Learn from a log in CSV, TSV or JSON, and say whether the new policy is better.

    Columns are found by their usual names. The options name others, and an empty name ('') leaves one out.
    """
    if (caution := options.pop("caution")) is not None:
        settings["caution"] = caution
    if reserved := settings.keys() & {*options, "id", "path"}:
        raise click.UsageError(f"--set: {min(reserved)} is not one of an agent's settings")
    if actions is not None:
        settings["actions"] = _parse_labels(actions)
    result = client.fit(agent, file, **options, **settings)
    if as_json:
        summary = asdict(replace(result, agent=agent))  # type: ignore[arg-type]
        if result.report and result.report.cause:
            summary["report"] |= {"low": None, "high": None}  # JSON has no infinity
        print_json(summary)
    else:
        click.echo(_format_result(result))


def _parse_labels(text: str) -> Any:
    if text.lstrip().startswith("["):
        return read_value(text, NumberFormat())
    values = [read_value(word, NumberFormat()) for word in text.split(",")]
    return [word.strip() if value is None else value for word, value in zip(text.split(","), values)]


def _format_result(result: FitResult) -> str:
    actions = result.agent.actions
    columns = "; ".join(f"{role} = {', '.join(map(format_value, names))}" for role, names in result.columns.items())
    lines = {
        "Rows": f"{result.used:,} used, {result.skipped:,} skipped",
        "Episodes": f"{result.episodes:,}",
        "States": f"{result.states:,}",
        "Actions": ", ".join(map(format_value, actions[:20])) + (", ..." if len(actions) > 20 else ""),
        "Coverage": f"{result.coverage:.1%} of the state-action pairs ({result.pairs_tried:,})",
        "Columns": columns,
        "Ignored": ", ".join(map(format_value, result.ignored)),
        "Plan": f"converged in {result.plan.sweeps:,} sweeps" if result.plan else "",
    }
    details = [f"  {name:<9}{value}" for name, value in lines.items() if value]
    return "\n".join([f"Fitted {result.agent.id}", *details, *result.notes, *_format_verdict(result.report)])


def _format_verdict(report: Report | None) -> Iterator[str]:
    if report is None:
        return
    yield "\n" + _VERDICTS[report.verdict]
    yield f"  Logged   {report.logged_value:,.4g} an episode"
    if report.cause:
        yield f"  Cause    {report.cause}"
        return
    yield f"  Fitted   {report.value:,.4g}, judged on episodes that it was not fitted on"
    yield f"  Gain     {report.gain:+,.4g} (95% interval {report.low:+,.4g} to {report.high:+,.4g})"
    if report.thin:
        yield f"  Thin     It is guessing most in {'; '.join(map(format_value, report.thin))}"
