"""The commands that inspect agents."""

import json
from dataclasses import asdict
from typing import Any

import click

from tabq.cli.common import format_value, json_option, print_json, print_table, with_client
from tabq.client import Client
from tabq.data.results import AgentInfo, Row
from tabq.remote.agent import Agent
from tabq_core.schema.algorithms import ALGORITHMS

_CURVE_WIDTH, _CURVE_HEIGHT = 64, 8
_BLOCKS = " ▁▂▃▄▅▆▇█"
_MAX_COLUMNS = 10


@click.command()
@click.option("--prefix", default="", help="Only those whose id starts with this.")
@json_option
@with_client
def agents(client: Client, prefix: str, as_json: bool) -> None:
    """List agents."""
    infos = client.agents(prefix)
    if as_json:
        print_json([asdict(info) for info in infos])
    elif infos:
        width = max(len(info.id) for info in infos)
        click.echo(f"{'agent':{width}} {'steps':>13} {'episodes':>11} {'states':>11}")
        for info in infos:
            click.echo(f"{info.id:{width}} {info.error['detail'] if info.error else _format_counts(info)}")
    else:
        click.echo("No agents. `tabq train NAME --env GridWorld` makes one.")


def _format_counts(info: AgentInfo) -> str:
    notes = [] if info.reward_rate is None else [f"reward rate {info.reward_rate:.4g}"]
    notes += [f"pending decisions: {info.pending_decisions:,}"] * bool(info.pending_decisions)
    notes += [f"advice: {each['code']}" for each in info.advice]
    return "  ".join([f"{info.steps:13,} {info.episodes:11,} {info.states:11,}", *notes])


def print_rate_and_advice(info: AgentInfo) -> None:
    """Print the reward rate and the advice in `info`, if it has any."""
    if info.reward_rate is not None:
        click.echo(f"Reward rate: {info.reward_rate:.4g} per unit of time")
    for each in info.advice:
        click.echo(f"Advice ({each['code']}): {each['detail']}")


@click.command()
@click.argument("agent")
@click.option("--limit", default=20, show_default=True, type=click.IntRange(0), help="How many rows to print.")
@click.option("--state", metavar="JSON", help="Print only this state's values. With bins, give a raw observation.")
@json_option
@with_client
def show(client: Client, agent: str, limit: int, state: str | None, as_json: bool) -> None:
    """Print an agent's settings, its learning curve and some of its table."""
    remote_agent = client.agent(agent)
    if state is not None:
        _show_state(remote_agent, state, as_json)
        return
    info, history, rows = remote_agent.info(), remote_agent.history(), list(remote_agent.rows(limit))
    if as_json:
        print_json(asdict(info) | {"rows": [asdict(row) for row in rows], "history": history})
        return
    click.echo(f"{info.id}: {info.steps:,} steps, {info.episodes:,} episodes, {info.states:,} states")
    _print_settings(info.settings)
    if info.experience:
        click.echo(f"Experience: {info.experience:,} transitions")
    if info.model_error is not None:
        click.echo(f"Model error: {info.model_error:.3g} of the variance, at the plan of step {info.planned_at:,}")
    if info.pending_decisions or info.expired_decisions:
        click.echo(f"Decisions: {info.pending_decisions:,} pending, {info.expired_decisions:,} expired")
    if history:
        click.echo(_format_curve(history))
    if rows:
        _print_rows(rows, remote_agent.actions[:_MAX_COLUMNS], f"{len(rows):,} of {info.states:,} states (- is masked)")
    print_rate_and_advice(info)


def _print_settings(settings: dict[str, Any]) -> None:
    """Print the settings that are set, except those of other algorithms."""
    models = [each.settings for name, each in ALGORITHMS.items() if each.settings and name != settings["algorithm"]]
    for name, value in settings.items():
        if value is not None and value is not False and not any(name in model.model_fields for model in models):
            click.echo(f"  {name}: {format_value(value)}")


def _show_state(agent: Agent, text: str, as_json: bool) -> None:
    try:
        state = json.loads(text)
    except ValueError:
        if text.startswith(("(", "[", "{")):
            raise click.BadParameter('expected JSON, such as [0.5, 2] or {"load": 0.5}', param_hint="--state") from None
        state = text
    choice = agent.act(state, greedy=True, seed=0)
    if as_json:
        print_json({"state": state, "q": choice.q, "visits": choice.visits, "best": choice.action})
        return
    cells = zip(map(format_value, agent.actions), map("{:.6g}".format, choice.q), map("{:,}".format, choice.visits))
    verdict = (
        f"the best action, if all are feasible, is {format_value(choice.action)}"
        if any(choice.visits)
        else "never visited"
    )
    print_table(["action", "value", "visits"], cells, f"{format_value(state)}: {verdict}")


def _print_rows(rows: list[Row], labels: list[Any], title: str) -> None:
    def cells(row: Row) -> list[str]:
        values = [
            f"{q:.4g}" if not row.mask or row.mask[index] else "-" for index, q in enumerate(row.q[: len(labels)])
        ]
        return [format_value(row.state), *values, f"{sum(row.visits):,}", format_value(row.best)]

    rows.sort(key=lambda row: (0, row.state) if isinstance(row.state, int | float) else (1, format_value(row.state)))
    print_table(["state", *map(format_value, labels), "visits", "best"], map(cells, rows), title)


def _format_curve(history: list[dict[str, Any]]) -> str:
    by_episode = sum(point["mean_return"] is not None for point in history) > 1
    measure, unit = ("mean_return", "episodes") if by_episode else ("mean_reward", "steps")
    # A column pools its points by weight. One in which no episode ended repeats the one before.
    width, last_step = min(_CURVE_WIDTH, len(history)), history[-1]["steps"]
    totals, weights, before = [0.0] * width, [0] * width, 0
    for point in history:
        column, weight, before = (point["steps"] - 1) * width // last_step, point[unit] - before, point[unit]
        totals[column] += (point[measure] or 0) * weight
        weights[column] += weight
    values: list[float] = []
    for total, weight in zip(totals, weights):
        values += [total / weight] if weight else values[-1:]
    low, high = min(values), max(values)
    eighths = [1 + round((value - low) / (high - low or 1) * (8 * _CURVE_HEIGHT - 1)) for value in values]
    lines = [f"\n{measure.replace('_', ' ')}, over {last_step:,} steps"]
    for level in reversed(range(_CURVE_HEIGHT)):
        label = {0: f"{low:.4g}", _CURVE_HEIGHT - 1: f"{high:.4g}"}.get(level, "")
        bars = "".join(_BLOCKS[max(0, min(8, height - 8 * level))] for height in eighths)
        lines.append(f"{label:>9} │{bars.rjust(width)}")
    return "\n".join(lines)
