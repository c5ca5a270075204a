"""The service with unrelated files, deleted temporary files, a closed terminal, a full disk and corrupt data."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import tabq
from tabq_service.config import Config
from tests.support.harness import Service, SmallDisk, find_free_port, get_startup_error, wait_until
from tests.support.replies import STEP


def test_stray_modules_a_cleaned_temporary_directory_and_nohup_do_no_harm(tmp_path):
    service = Service(tmp_path / ("deep" * 20), workers=1)  # too deep for a socket's path
    service.data_dir.mkdir()
    for directory in (service.directory, service.data_dir):
        for module in ("secrets", "redis", "gunicorn.conf"):
            (directory / f"{module}.py").write_text("raise SystemExit('a stray module ran')")
    (temporary := tmp_path / "temporary").mkdir()
    service.environment["TMPDIR"] = str(temporary)
    service.command.insert(0, "nohup")
    with service:
        agent = tabq.Client(service.url).create_agent("a", 2)
        agent.step(**STEP)
        shutil.rmtree(temporary)
        os.killpg(service.process.pid, signal.SIGHUP)
        for pid in (*service.list_worker_pids(), service.read_redis_pid()):
            os.kill(pid, signal.SIGKILL)
        assert agent.step(**STEP).steps == 2
        assert "tabq_transitions_total 2.0" in requests.get(service.url + "/metrics").text
    assert "a stray module ran" not in service.log.read_text()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
def test_redis_is_started_again_when_the_log_is_full(tmp_path):
    service = Service(tmp_path, workers=1)
    service.command = ["sh", "-c", 'exec "$@" >/dev/full 2>&1', "sh", *service.command]
    with service:
        agent = tabq.Client(service.url, retry_seconds=10).create_agent("a", 2)
        os.kill(service.read_redis_pid(), signal.SIGKILL)
        assert agent.step(**STEP).steps == 1


def test_a_closed_terminal_stops_the_service_cleanly(tmp_path):
    service, (window, terminal) = Service(tmp_path, workers=1), pty.openpty()
    service.process = subprocess.Popen(
        service.command, env=service.environment, preexec_fn=lambda: os.login_tty(terminal)
    )
    try:
        wait_until(service.is_up)
        os.close(window)
        assert service.process.wait(20) == 0
        assert not service.is_redis_running()
    finally:
        os.close(terminal)
        service.stop(signal.SIGKILL)


@pytest.mark.skipif(not SmallDisk.is_supported(), reason="needs Linux's user namespaces")
def test_a_start_on_a_full_disk_names_it_and_breaks_no_later_start(tmp_path):
    service = Service(tmp_path, workers=1)
    with SmallDisk(service.data_dir, "4m") as disk:
        with disk.fill():
            assert "disk that holds --data-dir is full" in get_startup_error(
                "--data-dir", service.data_dir, prefix=disk.prefix
            )
        # The files that remain if the disk fills during startup.
        subprocess.run([*disk.prefix, "touch", service.data_dir / "written-by"], check=True)
        service.command = [*disk.prefix, *service.command]
        with service:
            assert tabq.Client(service.url).create_agent("a", 2).step(**STEP).steps == 1


@pytest.fixture(scope="module")
def twenty_steps(tmp_path_factory):
    """A data directory, and the size of its append-only file after each step."""
    with Service(tmp_path_factory.mktemp("stopped"), workers=1) as service:
        agent, sizes = tabq.Client(service.url).create_agent("a", 2), []
        for _ in range(20):
            agent.step(**STEP)
            sizes.append(get_aof_path(service.data_dir).stat().st_size)
    return service.data_dir, sizes


def get_aof_path(data_dir):
    return data_dir / "appendonlydir" / "appendonly.aof.1.incr.aof"


@pytest.mark.parametrize("short_of_an_update", [0, 30])
def test_a_file_cut_in_half_says_what_was_dropped_and_none_of_it_returns(twenty_steps, tmp_path, short_of_an_update):
    (data_dir, sizes), service = twenty_steps, Service(tmp_path, workers=1)
    shutil.copytree(data_dir, service.data_dir)
    os.truncate(get_aof_path(service.data_dir), sizes[10] - short_of_an_update)
    kept = 10 if short_of_an_update else 11
    with service:
        agent = tabq.Client(service.url).agent("a")
        assert agent.info().steps == kept
        agent.step(**STEP | {"state": "B"})
        os.kill(service.read_redis_pid(), signal.SIGKILL)
        assert {row.state: row.visits for row in agent.rows()} == {"A": [kept, 0], "B": [1, 0]}
    assert f"last {sizes[-1] - sizes[kept - 1]:,} of {sizes[-1]:,} bytes are dropped" in service.log.read_text()


@pytest.mark.parametrize("damage", ["no manifest", "half a manifest", "no files"])
def test_data_that_redis_would_ignore_is_rejected_and_left_alone(twenty_steps, tmp_path, damage):
    data_dir = shutil.copytree(twenty_steps[0], tmp_path / "data")
    manifest = data_dir / "appendonlydir" / "appendonly.aof.manifest"
    if damage == "no manifest":
        manifest.unlink()
        (data_dir / "sizes.json").unlink()  # which 0.1.0 did not write
    elif damage == "half a manifest":
        manifest.write_text(manifest.read_text().splitlines(True)[0])
    else:
        shutil.rmtree(manifest.parent)
    before = {path: path.read_bytes() for path in manifest.parent.glob("*")}
    assert f"{manifest} is missing" in get_startup_error("--data-dir", data_dir)
    assert {path: path.read_bytes() for path in manifest.parent.glob("*")} == before


def test_the_port_variable_that_kubernetes_sets_is_ignored(monkeypatch):
    monkeypatch.setenv("TABQ_PORT", "tcp://10.0.0.1:8700")
    assert Config().port == 8700


def test_on_windows_the_service_says_where_to_run_it():
    without_unix = "import sys; sys.modules.update(fcntl=None, resource=None, gunicorn=None)"
    code = f"{without_unix}; from tabq_service.process.launcher import main; sys.platform = 'win32'; main([])"
    assert "WSL or Docker" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_a_local_server_needs_no_unix_signal_and_no_proxy(monkeypatch):
    monkeypatch.delattr(signal, "SIGQUIT")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    with tabq.local_server() as url:
        assert tabq.Client(url).agents() == []
