"""Both kinds of agent, and every input path for transitions."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import requests
from click.testing import CliRunner

import tabq
from tabq.cli import main
from tabq.data.codec import parse_error


@pytest.fixture(params=["agent", "learner"])
def make(request):
    """`make(actions, **settings)` gives an agent on the service, and then a learner."""
    if request.param == "agent":
        return request.getfixturevalue("new_agent")
    return lambda actions=2, **settings: tabq.Learner(actions, **settings)


def to_columns(log):
    return {field: [each.get(field) for each in log] for field in sorted({field for each in log for field in each})}


def to_arrays(log):
    """A column that NumPy would change stays a list."""
    plain = {int}, {float}, {bool}, {list}
    return {
        field: np.array(column) if set(map(type, column)) in plain else column
        for field, column in to_columns(log).items()
    }


def post(agent, route, body):
    """Raises what the client would."""
    response = requests.post(f"{agent.address}/{route}", json=body, timeout=60)
    if not response.ok:
        raise parse_error(response.json())
    return response.json()


def by_actor(agent, log):
    with agent.actor(batch_size=50) as actor:
        for each in log:
            actor.observe(**each)


def by_calls(agent, log):
    for result in tabq.Client(agent.address.split("/v1/")[0]).calls({"agent": agent, "step": each} for each in log):
        if isinstance(result, tabq.Error):
            raise result


IN_PYTHON = {
    "step": lambda agent, log: [agent.step(**each) for each in log],
    "list": lambda agent, log: agent.learn(log),
    "lists": lambda agent, log: agent.learn(to_columns(log)),
    "arrays": lambda agent, log: agent.learn(to_arrays(log)),
    "frame": lambda agent, log: agent.learn(pd.DataFrame(log)),
    "actor": by_actor,
}
OVER_HTTP = {
    "calls": by_calls,
    "json list": lambda agent, log: post(agent, "transitions", {"transitions": log}),
    "json columns": lambda agent, log: post(agent, "transitions", {"columns": to_columns(log)}),
}


def get_input_paths(agent):
    return IN_PYTHON | (OVER_HTTP if isinstance(agent, tabq.Agent) else {})


def iterate_input_paths(make, *arguments, **settings):
    """A new agent for each input path, with the function that gives it a list of transitions."""
    for name, input_path in get_input_paths(make(*arguments, **settings)).items():
        print("by", name)  # shown if the test fails
        yield make(*arguments, **settings), input_path


def export_to_bytes(agent):
    agent.export(file := io.BytesIO())
    return file.getvalue()


def get_contents(agent, times=True):
    """Returns the contents of an export, in a canonical order."""
    head, *lines = export_to_bytes(agent).splitlines()
    head = json.loads(head)
    for record in () if times else [head["counters"], *head["history"]]:
        del record["time"]
    del head["counters"]["planned_at"]  # only the service needs it, to order plans
    return head, sorted(_with_states(line) if line.startswith(b'{"stream"') else line for line in lines)


def _with_states(line):
    """A trace names states by their indices in a list, whose order means nothing."""
    trace = json.loads(line)
    states = [*trace.pop("states"), None]
    trace["entries"] = [[*entry[:3], *(states[int(at)] for at in entry[3:])] for entry in trace["entries"]]
    return json.dumps(trace).encode()


def run_command(service, *words):
    """`tabq`, in this process. Its result has `exit_code` and `output`."""
    return CliRunner().invoke(main, [*map(str, words), "--url", service.url], catch_exceptions=False)
