import gc
import signal
import subprocess
import uuid

import pytest
import requests
from hypothesis import HealthCheck, settings

import tabq
from tests.support.harness import BIN, Redis, Service, build_clean_environment

settings.register_profile("quick", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("quick")
# A shell's background job inherits an ignored SIGINT, and passes that on to the servers that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def service(store, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service"), store.url) as server:
        yield server
    assert "Traceback" not in server.log.read_text(), server.log.read_text()


@pytest.fixture(scope="session")
def client(service):
    return tabq.Client(service.url)


@pytest.fixture
def name():
    """An agent id, or a prefix, that no other test uses."""
    return "t" + uuid.uuid4().hex[:12]


@pytest.fixture
def gc_disabled():
    """Disables garbage collection, because Python ignores a KeyboardInterrupt raised in a finalizer."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def new_agent(client, name):
    def create_agent(actions=2, **settings):
        return client.create_agent(f"{name}:{uuid.uuid4().hex[:8]}", actions, **settings)

    return create_agent


@pytest.fixture(scope="session")
def http(service):
    """`http(method, path, body)` sends a request. It encodes a dict or list as JSON, and no other body."""
    session = requests.Session()

    def send_request(method, path, body=None, key=None, **headers):
        content = {"json": body} if isinstance(body, dict | list) else {"data": body}
        headers |= {} if key is None else {"Idempotency-Key": key}
        return session.request(method, service.url + path, headers=headers, timeout=60, **content)

    return send_request


@pytest.fixture(scope="session")
def command(service):
    """Runs `tabq` against the service."""

    def run_command(*arguments):
        environment = build_clean_environment(TABQ_URL=service.url)
        return subprocess.run([BIN / "tabq", *map(str, arguments)], capture_output=True, text=True, env=environment)

    return run_command


@pytest.fixture
def preset_agent(new_agent):
    """Alpha 0.1, gamma 0.9, Q(A) = [2, 0] and Q(B) = [1, 3]."""
    agent = new_agent(alpha=0.1, gamma=0.9)
    agent.set_q({"A": [2, 0], "B": [1, 3]})
    return agent


@pytest.fixture
def post(http):
    """`post(agent, route, body)`"""
    return lambda agent, route, body=None, **options: http("POST", f"/v1/agents/{agent.id}/{route}", body, **options)
