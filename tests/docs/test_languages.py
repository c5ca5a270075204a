"""The simulator guide's programs, against a real service."""

import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import requests

import tabq
from tests.support.harness import ROOT, Service, build_clean_environment

TOKEN = "corridor-token"
# What must succeed for a language to count as installed, and how the guide runs its program.
LANGUAGES = {
    "curl": ("curl --version && jq --version", "bash corridor.sh"),
    "javascript": ("node --version", "node corridor.mjs"),
    "java": ("javac --version", "java -Duser.language=de Corridor.java"),  # German has a decimal comma
    "r": ("Rscript -e 'library(curl); library(jsonlite)'", "Rscript corridor.R"),
    "csharp": (
        "mcs --version && mono --version",
        "mcs -r:System.Net.Http -r:System.Runtime.Serialization Corridor.cs && LC_ALL=de_DE.UTF-8 mono Corridor.exe",
    ),
}


def run_shell(script, directory=None, **environment):
    return subprocess.run(
        ["bash", "-ec", script],
        cwd=directory,
        env=build_clean_environment(**environment),
        capture_output=True,
        text=True,
        timeout=120,
    )


def skip_unless_installed(probe_command):
    if run_shell(probe_command).returncode:
        pytest.skip(f"not installed: {probe_command}")


class LossyProxy(BaseHTTPRequestHandler):
    """Forwards everything, but drops the reply to the fifth request and turns the tenth into a 503."""

    def log_message(self, *arguments):
        pass

    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = requests.request(self.command, self.server.target + self.path, data=body, headers=dict(self.headers))
        self.server.forwarded += 1
        if self.server.forwarded != 5:
            self.send_response(503 if self.server.forwarded == 10 else reply.status_code)
            self.send_header("Content-Length", len(reply.content))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(reply.content)

    def do_GET(self):
        self.forward_request()

    def do_POST(self):
        self.forward_request()

    def do_PUT(self):
        self.forward_request()


@pytest.fixture(scope="module")
def token_service(store, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("token_service"), store.url, "--token", TOKEN, workers=1) as server:
        yield server


@pytest.fixture
def lossy_url(token_service):
    with ThreadingHTTPServer(("127.0.0.1", 0), LossyProxy) as proxy:
        proxy.target, proxy.forwarded = token_service.url, 0
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_program_learns_the_corridor_and_each_step_once(language, token_service, lossy_url, tmp_path):
    probe_command, command = LANGUAGES[language]
    skip_unless_installed(probe_command)
    directory = shutil.copytree(ROOT / "examples" / "languages", tmp_path / "languages")

    result = run_shell(command, directory, TABQ_URL=lossy_url, TABQ_TOKEN=TOKEN)

    assert result.returncode == 0, result.stderr
    agent = tabq.Client(token_service.url, TOKEN).agent(f"corridor:{language}")
    assert result.stdout == f"Learned from {agent.info().steps} steps.\n"
    assert agent.info().episodes == 20
    rows = {row.state: row for row in agent.rows()}
    exact = [sum(-0.03125 * 0.9**move for move in range(4 - cell)) for cell in range(4)]
    assert [rows[cell].q[1] for cell in range(4)] == pytest.approx(exact, abs=1e-12)
    assert rows[0].visits[0] == 0, "the mask forbids walking off the left end"


def compute_mean_episode_length(policy):
    """Returns a policy's exact mean episode length in the grid of fast.mjs. None means the optimal policy."""
    y, x = np.divmod(np.arange(500), 25)
    directions = [(0, -1), (1, 0), (0, 1), (-1, 0)]
    next_states = np.stack(
        [np.clip(y + down, 0, 19) * 25 + np.clip(x + right, 0, 24) for right, down in directions], axis=1
    )
    lengths = np.zeros(500)
    for _ in range(200):
        by_action = 1 + 0.9 * lengths[next_states] + 0.1 * lengths[next_states].mean(axis=1, keepdims=True)
        lengths[:499] = (
            by_action[:499].min(axis=1) if policy is None else by_action[list(policy), list(policy.values())]
        )
    return lengths[:499].mean()


def test_the_fast_loop_acts_from_probabilities_and_learns_each_step_once(token_service, lossy_url):
    skip_unless_installed("node --version")

    def run_program(arguments):
        command = f"node --random-seed=1 fast.mjs {arguments}"
        result = run_shell(command, ROOT / "examples/languages", TABQ_URL=lossy_url, TABQ_TOKEN=TOKEN)
        assert result.returncode == 0, result.stderr
        return agent.info()

    agent = tabq.Client(token_service.url, TOKEN).create_agent("grid:javascript", 4, initial_q=-100)
    trained = run_program("400000")
    assert (trained.steps, trained.states) == (400_000, 499)
    # A start is 21.5 moves from the goal on average, and a random walk nearly always runs out of its 200.
    resumed = run_program("500")
    assert (resumed.steps, resumed.episodes - trained.episodes >= 7) == (400_500, True)
    # Another Node may draw other numbers from the seed. Over 120 seeds the ratio was 1.05 ± 0.02, and at most 1.10.
    assert compute_mean_episode_length(dict(sorted(agent.policy().items()))) < 1.15 * compute_mean_episode_length(None)
    assert run_program("20 step").steps == 400_520


def test_the_fast_loop_with_bins_acts_from_policy_for(token_service, lossy_url):
    skip_unless_installed("node --version")
    command = "node --random-seed=1 bins.mjs"

    result = run_shell(command, ROOT / "examples/languages", TABQ_URL=lossy_url, TABQ_TOKEN=TOKEN)

    assert result.returncode == 0, result.stderr
    agent = tabq.Client(token_service.url, TOKEN).agent("line:javascript")
    assert (result.stdout, agent.info().steps) == ("Learned from 20000 steps.\n", 20_000)
    # The optimal policy needs about 5 steps per episode, and a uniform one about 50.
    assert agent.info().episodes > 20_000 / 10
    positions = [(index + 0.5) / 20 for index in (*range(9), *range(11, 20))]
    assert [agent.act(position, greedy=True).action for position in positions] == [1] * 9 + [0] * 9


@pytest.mark.parametrize(
    ("page", "agent", "steps"), [("how-to/connect-a-simulator.md", "walker", 3), ("reference/http.md", "robot", 2)]
)
def test_the_guides_requests_are_accepted(service, client, page, agent, steps):
    skip_unless_installed("curl --version")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)

    result = run_shell("".join(blocks), TABQ_URL=service.url)

    assert result.returncode == 0
    assert '"status"' not in result.stdout
    assert client.agent(agent).info().steps == steps
    client.delete_agents(agent)


def test_the_admission_example_nears_its_exact_optimum(token_service):
    skip_unless_installed("node --version")
    command = "node --random-seed=1 admission.mjs"

    result = run_shell(command, ROOT / "examples/languages", TABQ_URL=token_service.url, TABQ_TOKEN=TOKEN)

    assert result.returncode == 0, result.stderr
    overtaking_count, accept_all, learned, optimum = map(float, re.findall(r"\d[\d.]*", result.stdout))
    assert overtaking_count > 100
    # Erlang's loss formula: 15 * (1 + 5 + 25 / 2) / (1 + 5 + 25 / 2 + 125 / 6).
    assert accept_all == 7.055
    assert optimum >= learned > 0.95 * optimum > accept_all
