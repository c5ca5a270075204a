"""`tabq demo`: two tasks learned over HTTP, beside their exact answers."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import click

import tabq
from tabq import envs
from tabq.cli.common import format_value, json_option, print_json, print_table, with_client
from tabq.client import Client
from tabq.envs.exact_solver import solve
from tabq.server_process import local_server
from tabq_core.errors import InvalidRequest

# Fills are random, so the step size must decay for values to converge.
_AVERAGING = {"kind": "power", "start": 1, "end": 0, "exponent": 0.9, "per": "visit"}
_LINEAR_DECAY = {"kind": "linear", "start": 1, "end": 0.05, "over": 40_000, "per": "step"}
_TASKS: dict[str, tuple[Callable[[], envs.TaskEnv], int, dict[str, Any]]] = {
    "grid": (envs.GridWorld, 50_000, {"alpha": 0.5, "epsilon": _LINEAR_DECAY}),
    "execution": (envs.Execution, 200_000, {"alpha": _AVERAGING, "epsilon": 0.8}),
}
_ARROWS = {"up": "↑", "right": "→", "down": "↓", "left": "←"}
_TRANSITIONS: list[dict[str, Any]] = [
    {"state": (2, 3), "action": "cross", "reward": -1.4, "next_state": (1, 2)},
    {"state": (1, 2), "action": "passive", "reward": 0.4, "next_state": (0, 1), "next_mask": [0, 0, 1]},
    {"state": (0, 1), "action": "wait", "reward": 0, "terminated": True, "mask": [0, 0, 1]},
    {"state": (0, 1), "action": "cross", "reward": -1, "terminated": True, "mask": [0, 0, 1]},
]


@click.command()
@json_option
@with_client
def demo(client: Client, as_json: bool) -> None:
    """Learn two small tasks over HTTP, and compare the results with the exact answers.

    Without --url or TABQ_URL it starts a temporary service. On yours, it leaves the agents
    demo:grid and demo:execution, and replaces those of an earlier demo.
    """
    with ExitStack() as stack:
        if not click.get_current_context().params["url"]:
            click.echo("Starting a service. The first start compiles the kernel, for up to half a minute", err=True)
            client = Client(stack.enter_context(local_server()))
        click.echo(f"Training through {client.url}", err=True)
        results = {name: _learn(client, name, as_json) for name in _TASKS}
        results["transitions"] = _run_example_transitions(client)
    if as_json:
        print_json(results)
    else:
        _print_results(results)


def _learn(client: Client, name: str, quiet: bool) -> list[dict[str, Any]]:
    make, steps, settings = _TASKS[name]
    env = make()
    agent = client.create_agent(f"demo:{name}", env.actions, gamma=1, replace=True, **settings)
    tabq.train(agent, env, steps, seed=0, progress=not quiet)
    exact = solve(env, gamma=1)
    return [
        {
            "state": row.state,
            "action": row.best,
            "value": row.q[env.actions.index(row.best)],
            "exact_actions": [a for a, q in zip(env.actions, exact[row.state]) if q > max(exact[row.state]) - 1e-9],
            "exact_value": max(exact[row.state]),
        }
        for row in sorted(agent.rows(), key=lambda row: row.state)
    ]


def _run_example_transitions(client: Client) -> list[dict[str, Any]]:
    agent = client.agent("demo:execution")
    agent.configure(alpha=0.1)  # so that the arithmetic can be followed
    rows = []
    for transition in _TRANSITIONS:
        try:
            rows.append(transition | asdict(agent.step(**transition)))
        except InvalidRequest as error:
            rows.append(transition | {"refused": error.detail})
    return rows


def _print_results(results: dict[str, list[dict[str, Any]]]) -> None:
    grid = {row["state"]: row for row in results["grid"]}

    def format_line(r: int, line: str, exact: bool) -> str:
        texts = []
        for c, cell in enumerate(line):
            text = {"#": "wall", "X": "pit", "G": "goal"}.get(cell, "?")
            if row := grid.get((r, c)):
                actions = row["exact_actions"] if exact else [row["action"]]
                text = "".join(map(_ARROWS.__getitem__, actions)) + f"{row['exact_value' if exact else 'value']:.2f}"
            texts.append(text.rjust(6))
        return " ".join(texts)

    def format_choice(actions: list[str], value: float) -> tuple[str, str]:
        return "/".join(actions), f"{value:.3f}"

    picture = envs.GridWorld().task.picture
    lines = [[format_line(r, line, False), format_line(r, line, True)] for r, line in enumerate(picture)]
    print_table(["learned", "exact"], lines, "Grid world: each cell's best move and value, from the top left")
    print_table(
        ["periods left, held", "learned", "value", "exact", "value"],
        [
            [
                format_value(row["state"]),
                *format_choice([row["action"]], row["value"]),
                *format_choice(row["exact_actions"], row["exact_value"]),
            ]
            for row in reversed(results["execution"])
        ],
        "Execution: sell before the deadline",
    )
    numbers = ("old_q", "continuation", "target", "td_error", "new_q")
    print_table(
        ["state", "action", "reward", "old Q", "continuation", "target", "TD error", "new Q", "note"],
        [
            [format_value(row["state"]), row["action"], f"{row['reward']:g}"]
            + [f"{row[name]:.3f}" if name in row else "" for name in numbers]
            + ["refused" if "refused" in row else "terminal" if row.get("terminated") else ""]
            for row in results["transitions"]
        ],
        "Four more transitions, at alpha 0.1 and gamma 1",
    )
    for row in results["transitions"]:
        if "refused" in row:
            click.echo(f"Refused: {row['refused']}")
    for name in _TASKS:
        optimal = sum(row["action"] in row["exact_actions"] for row in results[name])
        click.echo(f"{name}: the learned action is optimal in {optimal} of {len(results[name])} states")
