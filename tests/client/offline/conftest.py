from functools import partial

import pytest

from tests.support.input_paths import run_command


@pytest.fixture
def invoke_cli(service):
    """Runs `tabq` in this process, which avoids the startup time of the `command` fixture."""
    return partial(run_command, service)


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, file="log.csv"):
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / file

    return write_content


@pytest.fixture
def fit_log(client, name, write_file):
    """`fit_log(content, **options)` writes a log file and fits it, with gamma 0.5 by default."""
    return lambda content, **options: client.fit(name, write_file(content), **{"gamma": 0.5} | options)
