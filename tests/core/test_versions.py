"""One version, stated once, and named whenever a client and a service cannot work together."""

import subprocess
from importlib.metadata import version

import pytest

import tabq
from tabq_core import version as version_module
from tests.support.harness import BIN, ROOT
from tests.support.replies import STEP, assert_problem


def test_every_interface_states_the_same_version(http):
    assert tabq.__version__ == version("tabq") == http("GET", "/openapi.json").json()["info"]["version"]
    for program in ("tabq", "tabq-server"):
        assert tabq.__version__ in subprocess.check_output([BIN / program, "--version"], text=True)


def test_the_build_files_follow_the_python_version_file():
    python_version = (ROOT / ".python-version").read_text().strip()
    assert f'requires-python = ">={python_version}"' in (ROOT / "pyproject.toml").read_text()
    assert f"BASE_IMAGE=python:{python_version}-" in (ROOT / "Dockerfile").read_text()


def test_a_client_of_another_release_is_told_both_versions(preset_agent, monkeypatch):
    expected = f"the client is tabq 9.1.0 and the service is tabq {tabq.__version__}"
    monkeypatch.setattr(version_module, "VERSION", "9.1.0")
    for call in (preset_agent.actor, lambda: preset_agent.learn([STEP]), lambda: preset_agent.configure(new_setting=1)):
        with pytest.raises(tabq.Error, match=expected):
            call()
    assert preset_agent.step(**STEP).steps == 1


def test_a_batch_from_the_first_release_is_refused_with_both_versions(preset_agent, post):
    response = post(preset_agent, "transitions", {"packed": {"count": 0}})
    assert_problem(response, 409, f"the client is tabq 0.1.0 and the service is tabq {tabq.__version__}")
