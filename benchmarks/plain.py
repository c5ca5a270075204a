"""The plain design, as a baseline: `act` then `learn` on a Session, JSON rows by HGET and HSET, gthread workers.

It validates nothing and loses updates under concurrent writers, which only makes it faster.
"""

import json
import os
import random
from typing import Any

import redis
import requests
from flask import Flask, request

ACTIONS, ALPHA, EPSILON, GAMMA = 6, 0.1, 0.1, 0.99

app = Flask(__name__)
store = redis.Redis.from_url(os.environ.get("TABQ_REDIS_URL", "redis://127.0.0.1"))


def _read_row(state: Any) -> list[float]:
    stored = store.hget("plain", json.dumps(state))
    return json.loads(stored) if stored else [0.0] * ACTIONS


@app.post("/act")
def handle_act() -> dict[str, Any]:
    q = _read_row(request.json["state"])
    return {"action": random.randrange(ACTIONS) if random.random() < EPSILON else q.index(max(q))}


@app.post("/learn")
def handle_learn() -> dict[str, Any]:
    transition = request.json
    q, next_value = (
        _read_row(transition["state"]),
        0.0 if transition.get("terminated") else max(_read_row(transition["next_state"])),
    )
    q[transition["action"]] += ALPHA * (transition["reward"] + GAMMA * next_value - q[transition["action"]])
    store.hset("plain", json.dumps(transition["state"]), json.dumps(q))
    return {"q": q}


@app.post("/empty")
def handle_empty() -> dict[str, Any]:
    return {}


def send_steps(session: requests.Session, url: str, transitions: list[dict[str, Any]]) -> None:
    for transition in transitions:
        session.post(url + "/act", json={"state": transition["state"]}).json()
        session.post(url + "/learn", json=transition).json()
