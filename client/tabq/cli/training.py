"""The commands that run an agent in an environment, or plan for it."""

import sys
import time
import warnings
from contextlib import closing
from dataclasses import asdict
from statistics import fmean
from typing import Any

import click

import tabq
from tabq import envs
from tabq.cli.common import json_option, parse_assignments, print_json, settings_options, with_client
from tabq.cli.inspection import print_rate_and_advice
from tabq.client import Client
from tabq.sweeps.grid_labels import get_grid_labels

_BUILT_IN = {"GridWorld": envs.GridWorld, "Execution": envs.Execution}
_RECENT_EPISODES = 100


def environment_options(command: Any) -> Any:
    """Add the options that select and configure an environment to `command`."""
    for option in (
        click.option("--no-masks", is_flag=True, help="Ignore the environment's action masks."),
        click.option("--max-steps", type=int, help="Truncate an episode after this many steps."),
        click.option("--seed", type=click.IntRange(0)),
        click.option("--env-arg", multiple=True, metavar="NAME=VALUE", help="Such as is_slippery=false."),
        click.option("--env", required=True, help="A Gymnasium id such as Taxi-v4, or GridWorld, or Execution."),
    ):
        command = option(command)
    return command


def make_env(name: str, arguments: tuple[str, ...]) -> Any:
    """Create the environment `name` with NAME=VALUE `arguments`. Raises `click.ClickException` on failure."""
    options = parse_assignments(arguments)
    try:
        if name in _BUILT_IN:
            return _BUILT_IN[name](**options)
        import gymnasium

        return gymnasium.make(name, **options)
    except Exception as error:  # an environment may raise anything at its arguments
        raise click.ClickException(f"--env {name}: {error}{_suggest_fix(name, error)}") from None


def _suggest_fix(name: str, error: Exception) -> str:
    if getattr(error, "name", "") == "gymnasium":
        return f"; install it with `{sys.executable} -m pip install gymnasium`"
    if type(error).__name__ in ("NameNotFound", "NamespaceNotFound") and ":" not in name:
        package = name.replace("/", "-").partition("-")[0].lower()
        return f" If another package provides it, write that package's name first, such as {package}:{name}"
    return ""


def _open_or_create_agent(client: Client, name: str, env: Any, settings: dict[str, Any], replace: bool) -> tabq.Agent:
    """An agent that exists keeps the settings that are not given."""
    if not replace and any(info.id == name for info in client.agents(name)):
        agent = client.agent(name)
        if settings:
            agent.configure(**settings)
        return agent
    settings = tabq.settings_for(env, **settings)
    if isinstance(labels := settings.get("labels", {}), dict):
        settings["labels"] = get_grid_labels(env) | labels
    tabq.train(tabq.Learner(**settings), env, 1, progress=False)  # refused before it is made wrongly
    return client.create_agent(name, replace=replace, **settings)


def _parse_bin(text: str) -> dict[str, float]:
    try:
        low, high, count = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter("expected LOW,HIGH,COUNT, such as -2.4,2.4,6") from None
    return {"low": low, "high": high, "count": count}


@click.command()
@click.argument("agent")
@environment_options
@click.option("--steps", type=int, help="[default: 100000, unless --episodes is given]")
@click.option("--episodes", type=int)
@click.option("--bin", "bins", multiple=True, type=_parse_bin, metavar="LOW,HIGH,COUNT", help="One for each dimension.")
@click.option("--plan-every", type=int, metavar="STEPS", help="Remember outcomes, and plan this often.")
@click.option("--replace", is_flag=True, help="Start afresh if the agent exists.")
@json_option
@with_client
@settings_options
def train(client: Client, agent: str, settings: dict[str, Any], as_json: bool, **options: Any) -> None:
    """Train an agent. A new one gets settings that suit the environment, and one that exists keeps its own.

    Either way, the options given here win.
    """
    with closing(make_env(options.pop("env"), options.pop("env_arg"))) as env, warnings.catch_warnings():
        warnings.simplefilter("ignore", tabq.Advice)  # it is printed below
        if bins := options.pop("bins"):
            settings["bins"] = list(bins)
        if options["plan_every"] and settings.get("algorithm") != "dyna_q":
            settings["remember"] = True
        learner = _open_or_create_agent(client, agent, env, settings, options.pop("replace"))
        if options["steps"] is None and options["episodes"] is None:
            options["steps"] = 100_000
        start_time = time.perf_counter()
        run = tabq.train(learner, env, masks=not options.pop("no_masks"), **options)
    seconds, recent = time.perf_counter() - start_time, run.returns[-_RECENT_EPISODES:]
    mean_return, info = fmean(recent) if recent else None, learner.info()
    if as_json:
        counts = {"steps": run.steps, "episodes": len(run.episodes)}
        results = {"mean_return": mean_return, "reward_rate": info.reward_rate, "advice": info.advice}
        print_json({"agent": agent, **counts, "seconds": seconds, **results})
        return
    click.echo(f"Trained {agent} for {run.steps:,} steps and {len(run.episodes):,} episodes in {seconds:.1f} s")
    if recent:
        click.echo(f"Mean return of the last {len(recent)} episodes, while exploring: {mean_return:.4g}")
    print_rate_and_advice(info)


@click.command()
@click.argument("agent")
@environment_options
@click.option("--episodes", default=100, show_default=True)
@json_option
@with_client
def evaluate(client: Client, agent: str, as_json: bool, **options: Any) -> None:
    """Play greedily, and print the mean return. Writes nothing."""
    with closing(make_env(options.pop("env"), options.pop("env_arg"))) as env:
        run = tabq.evaluate(client.agent(agent), env, masks=not options.pop("no_masks"), **options)
    if as_json:
        print_json(
            {
                "agent": agent,
                "episodes": len(run.episodes),
                "steps": run.steps,
                "mean_return": run.mean_return,
            }
            | ({"cut_at": run.cut_at} if run.cut_at else {})
        )
    else:
        click.echo(f"Mean return of {agent} over {len(run.episodes):,} greedy episodes: {run.mean_return:.4g}")
        if run.cut_at:
            click.echo(f"An episode did not end, so each was cut at {run.cut_at:,} steps; --max-steps sets that limit")


@click.command()
@click.argument("agent")
@json_option
@with_client
def plan(client: Client, agent: str, as_json: bool) -> None:
    """Plan now, from the outcomes or the experience that an agent keeps."""
    result = client.agent(agent).plan()
    if as_json:
        print_json(asdict(result))
    else:
        convergence = f" in {result.sweeps:,} sweeps (residual {result.residual:.2g})" if result.sweeps else ""
        click.echo(f"Planned {result.states:,} states{convergence}")
