"""History, metrics and logs."""

import time

import requests
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

import tabq
from tests.support.harness import Service
from tests.support.replies import STEP


def test_a_curve_comes_from_the_transitions_alone(new_agent):
    agent = new_agent(alpha=1, gamma=0, epsilon=0.25)
    assert agent.history() == []
    agent.step("A", 0, 2, "B")
    agent.step("B", 0, -5, terminated=True)
    shared = {"time": approx(time.time(), abs=60), "epsilon": 0.25}
    first = {"mean_reward": 2, "reward_rate": 2, "mean_abs_td_error": 2, "policy_changes": 0, **shared}
    second = {"mean_reward": -5, "reward_rate": -5, "mean_abs_td_error": 5, "policy_changes": 1, **shared}
    assert agent.history() == [
        {"steps": 1, "episodes": 0, "mean_return": None, "duration": 1, **first},
        {"steps": 2, "episodes": 1, "mean_return": -3, "duration": 2, **second},
    ]


def test_a_long_run_is_thinned_evenly_and_covered_whole(new_agent, store):
    agent = new_agent()
    for start in range(0, 20_001, 6667):
        agent.learn(STEP | {"reward": n} for n in range(start, start + 6667))
    points = agent.history()
    assert [point["steps"] for point in points] == [*range(128, 20_001, 128), 20_001]
    assert [point["mean_reward"] for point in points[:-1]] == [n + 63.5 for n in range(0, 19_968, 128)]
    assert store.client.strlen(f"tabq:{{{agent.id}}}:curve") == 64 * len(points)


def test_receipts_expire(preset_agent, store):
    lifetimes = [store.client.ttl(key) for key in store.client.keys(f"tabq:{{{preset_agent.id}}}:receipts:*")]
    assert 299 <= max(lifetimes) <= 600


def test_metrics_add_up_over_workers_and_logs_are_quiet(store, tmp_path, name):
    with Service(tmp_path, store.url, workers=3) as service:
        tabq.Client(service.url).create_agent(name, 2).learn([STEP] * 100)
        for n in range(40):  # each on a new connection
            requests.post(f"{service.url}/v1/agents/{name}/step", json=STEP, headers={"Idempotency-Key": str(n % 30)})
        requests.get(f"{service.url}/{name}")
        text = requests.get(service.url + "/metrics").text
        assert service.log.read_text() == f"tabq is listening on {service.url}\n"
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert values["tabq_requests_total", "200", "step"] == values["tabq_request_seconds_count", "step"] == 40
    assert (values["tabq_transitions_total",], values["tabq_replays_total",]) == (130, 10)
    assert ("tabq_conflicts_total",) in values
    assert all(sample.name.startswith("tabq_") for sample in samples)
    assert name not in text
