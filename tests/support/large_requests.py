"""The largest requests of each kind that the limits allow, and a worker's memory under them. It needs Linux."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

MIB = 2**20


def read_peak_memory(pid):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def build_largest_requests(client, prefix):
    """Creates the agents. Returns, by name, each request's method, path, body and expected status."""
    wide = client.create_agent(f"{prefix}:wide", 10_000, algorithm="double_q", initial_q=1 / 3)
    long = client.create_agent(f"{prefix}:long", 2)
    narrow = client.create_agent(f"{prefix}:narrow", 2)
    traced = client.create_agent(f"{prefix}:traced", 1000, trace=0.999, gamma=1, epsilon=0)
    terminal_transitions = [{"state": state, "action": 0, "reward": 1, "terminated": True} for state in range(200)]
    wide.learn(terminal_transitions)
    long.learn(terminal_transitions[0] | {"state": f"{n:16000}"} for n in range(1000))
    walk = [{"state": n, "action": 0, "reward": 0, "next_state": (n + 1) % 500, "stream": "s"} for n in range(500)]
    traced.learn(walk)

    def build_nested_body(size):
        """Returns a body of `size` bytes, in which every three bytes parse to a list."""
        return b'{"action":0,"reward":0,"terminated":true,"state":[' + b"[]," * (size // 3 - 20) + b"0]}"

    def build_columns(length):
        numbers = list(range(length))
        return {"columns": {"state": numbers, "action": [0] * length, "reward": numbers, "next_state": numbers}}

    def build_request(agent, route, body=None, status=200):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        return "POST" if body else "GET", f"/v1/agents/{agent.id}/{route}", data, status

    acts = json.dumps({"calls": [{"agent": wide.id, "act": {"state": n}} for n in range(200)]}).encode()
    return {
        "a step among 10,000 actions": build_request(wide, "step", walk[0] | {"stream": None}),
        "a step with the longest trace": build_request(traced, "step", walk[0]),
        "a batch of 2 million Q-values": build_request(wide, "transitions", {"transitions": terminal_transitions}),
        "a tick of 2 million Q-values": ("POST", "/v1/calls", acts, 200),
        "a page of 2 million Q-values": build_request(wide, "table?probabilities=true"),
        "a page of the longest states": build_request(long, "table?limit=10000"),
        "an export of the longest states": build_request(long, "export"),
        "200,000 states as columns": build_request(narrow, "transitions", build_columns(200_000)),
        "16 MiB of empty lists": build_request(narrow, "step", build_nested_body(16 * MIB), 422),
    }


def send_concurrently(url, request_list):
    """Sends all requests concurrently, and returns the number of 503 responses."""

    def send_request(method, path, body, status):
        with requests.request(method, url + path, data=body, timeout=120, stream=True) as response:
            assert response.status_code in (status, 503), response.text[:500]
            sum(map(len, response.iter_content(MIB)))
            return response.status_code == 503

    with ThreadPoolExecutor(len(request_list)) as pool:
        return sum(pool.map(send_request, *zip(*request_list)))
