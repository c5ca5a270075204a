"""`tabq sweep`."""

import json
import warnings
from functools import partial
from typing import Any

import click

import tabq
from tabq.cli.common import (
    format_value,
    json_option,
    parse_assignments,
    print_json,
    print_table,
    settings_options,
    with_client,
)
from tabq.cli.training import environment_options, make_env
from tabq.client import Client


def _parse_variation(text: str) -> tuple[str, list[Any]]:
    """The values are a JSON list, or JSON values or words with commas between them."""
    [(name, value)] = parse_assignments([text]).items()
    if not isinstance(value, str):
        return name, value if isinstance(value, list) else [value]
    try:
        return name, json.loads(f"[{value}]")
    except ValueError:
        return name, [parse_assignments([f"{name}={word.strip()}"])[name] for word in value.split(",")]


def _create_env(name: str, arguments: tuple[str, ...], tabular: bool, /, **varied: Any) -> Any:
    env = make_env(name, (*arguments, *(f"{key}={json.dumps(value)}" for key, value in varied.items())))
    return tabq.envs.Tabular(env) if tabular else env


@click.command()
@click.argument("name")
@environment_options
@click.option("--tabular", is_flag=True, help="Play the environment from its table, at compiled speed.")
@click.option("--vary", multiple=True, type=_parse_variation, metavar="NAME=VALUES", help="Such as alpha=0.1,0.5.")
@click.option("--vary-env", multiple=True, type=_parse_variation, metavar="NAME=VALUES", help="Values of an --env-arg.")
@click.option("--seeds", type=click.IntRange(1), default=10, show_default=True, help="How many, from --seed or 0 up.")
@click.option("--steps", type=int, help="[default: 100000, unless --episodes is given]")
@click.option("--episodes", type=int)
@click.option("--until-stable", type=int, metavar="STEPS", help="Stop once no greedy action has changed for so long.")
@click.option("--plan-every", type=int, metavar="STEPS", help="Remember outcomes, and plan this often.")
@click.option("--eval-every", type=int, metavar="STEPS", help="Evaluate this often, and keep the best checkpoint.")
@click.option("--eval-episodes", type=int, help="[default: 100 for a run's score, and 10 for a checkpoint]")
@click.option("--jobs", "--n-jobs", "-j", "n_jobs", default=-1, help="Runs at once. [default: one for each core]")
@json_option
@with_client
@settings_options
def sweep(client: Client, name: str, vary: tuple[Any, ...], seeds: int, as_json: bool, **options: Any) -> None:
    """Train for each combination of settings and each seed, and print the mean returns.

    Runs are stored under the prefix NAME:, and the same command again does only those that are missing.
    """
    vary_env = options.pop("vary_env")
    grid, options["env_grid"] = dict(vary), dict(vary_env)
    if len(grid) + len(options["env_grid"]) < len(vary) + len(vary_env):
        raise click.UsageError("--vary names a setting twice; give its values together, as in alpha=0.1,0.5")
    new_env = partial(_create_env, options.pop("env"), options.pop("env_arg"), options.pop("tabular"))
    first = options.pop("seed") or 0
    if options["steps"] is None and options["episodes"] is None:
        options["steps"] = 100_000
    options |= {"masks": not options.pop("no_masks"), "keep_best": options["eval_every"] is not None}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"[\d,]+ of [\d,]+ runs (failed|were not stored)")  # each is printed below
        result = tabq.sweep(new_env, grid, range(first, first + seeds), client=client, name=name, **options)
    if as_json:
        print_json({"runs": result.runs, "summary": result.summary()})
    else:
        print_table(
            [*result.varied, "runs", "mean return", "95% low", "high"],
            (_format_cells(row, result.varied) for row in result.summary()),
        )
    if limits := [run["cut_at"] for run in result.runs if "cut_at" in run]:
        click.echo(f"In {len(limits):,} runs an episode did not end, so each was cut at {limits[0]:,} steps", err=True)
    if failed := [f"{run['id']}: {run['error']}" for run in result.runs if run["error"]]:
        raise click.ClickException("\n".join(["these runs failed, and the same command tries them again", *failed]))


def _format_cells(row: dict[str, Any], varied: list[str]) -> list[str]:
    numbers = ("" if row[name] is None else f"{row[name]:.4g}" for name in ("mean", "low", "high"))
    return [*(format_value(row[name]) for name in varied), str(row["runs"]), *numbers]
