"""Only learning in this process loads the compiler."""

import subprocess
import sys

from tests.support.harness import build_clean_environment

PROGRAM = """
import sys, tabq
from tabq.cli import main
def loaded():
    print("loaded:", *sorted({"numba", "numpy", "pandas", "flask", "redis", "gunicorn", "gevent"} & set(sys.modules)))
loaded()
client, name, path = tabq.Client(), *sys.argv[1:]
agent = client.create_agent(name, 2, remember=True)
agent.step(0, agent.act(0).action, 1, 1), client.calls([{"agent": agent, "act": {"state": 0}}])
agent.q(0), agent.probabilities(0), agent.table(), agent.policy(), agent.history(), agent.configure(gamma=0.5)
for words in (
    ["agents"], ["show", name], ["plan", name], ["export", name, path], ["export", name, path + ".csv"],
    ["import", name, path, "--replace"], ["fork", name, name + "-fork"], ["delete", name + "-fork"], ["--help"],
):
    main(words, standalone_mode=False)
loaded()
agent.learn([{"state": 0, "action": 0, "reward": 1, "terminated": True}]), agent.set_q(agent.to_numpy())
loaded()
"""


def test_plain_calls_and_light_commands_load_no_compiler(service, name, tmp_path):
    command = [sys.executable, "-c", PROGRAM, name, tmp_path / "agent.jsonl"]
    result = subprocess.run(command, capture_output=True, text=True, env=build_clean_environment(TABQ_URL=service.url))
    lines = [line for line in result.stdout.splitlines() if line.startswith("loaded:")]
    assert lines == ["loaded:", "loaded:", "loaded: numpy"], result.stderr
