"""The client's handling of proxies and TLS certificates."""

import multiprocessing
import os
import pickle
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests

import tabq
from tests.support.harness import ROOT, Service, create_self_signed_certificate, find_free_port
from tests.support.proxy import Proxy
from tests.support.replies import STEP

REMOTE_HOST = f"http://127.1:{find_free_port()}"  # treated as a remote host, although its address is loopback


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)


def test_one_connection_is_kept(preset_agent, service):
    with Proxy(service.port) as proxy:
        agent = tabq.Client(proxy.url).agent(preset_agent.id)
        assert [agent.step(**STEP).steps for _ in range(5)] == [1, 2, 3, 4, 5]
        with pytest.raises(tabq.InvalidRequest):
            agent.step(**STEP | {"action": 9})
        assert agent.step(**STEP).steps == 6
    assert proxy.connections == 1


def test_a_proxy_is_used_for_every_host_but_loopback(service, monkeypatch):
    with Proxy(service.port) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for host in ("127.0.0.1", "localhost"):
            assert tabq.Client(f"{host}:{service.port}").agents("nobody") == []
        assert proxy.connections == 0
        with pytest.raises(tabq.Unauthorized, match=r"127\.1"):  # the error came from the service
            tabq.Client(REMOTE_HOST).agents()
    assert proxy.first_bytes.startswith(f"GET {REMOTE_HOST}/v1/".encode())


def test_the_images_health_check_ignores_a_proxy(service, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    check = (ROOT / "Dockerfile").read_text().split("HEALTHCHECK")[1].split("CMD ")[1].splitlines()[0]
    assert os.system(f"TABQ_PORT={service.port}; {check}") == 0
    assert os.system(f"TABQ_PORT={find_free_port()}; exec 2>/dev/null; {check}") != 0


@pytest.mark.parametrize(("scheme", "named"), [("socks5", "SOCKS"), ("http", "the proxy in")])
def test_a_proxy_that_cannot_be_used_is_named(monkeypatch, scheme, named):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{find_free_port()}")
    with pytest.raises(tabq.Error, match=named):
        tabq.Client(REMOTE_HOST).agents()


def test_on_macos_the_system_is_never_asked_for_proxies(preset_agent, monkeypatch):
    for lookup in ("proxy_bypass", "getproxies"):
        monkeypatch.setattr(requests.utils, lookup, lambda *_: os._exit(1))  # as it does after a fork
    monkeypatch.setattr(sys, "platform", "darwin")
    child = multiprocessing.get_context("fork").Process(
        target=lambda: (tabq.Client(REMOTE_HOST), preset_agent.step(**STEP))
    )
    child.start()
    child.join()
    assert (child.exitcode, preset_agent.info().steps) == (0, 1)


class NoAgents(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"agents": [], "cursor": null}')


def test_an_untrusted_certificate_is_named_with_a_fix_that_works(tmp_path, monkeypatch):
    key, certificate = create_self_signed_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), NoAgents) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        with pytest.raises(tabq.Unavailable, match=r"certificate .* is not trusted.*REQUESTS_CA_BUNDLE"):
            tabq.Client(url).agents()
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "missing.pem"))
        with pytest.raises(tabq.InvalidRequest, match=r"missing\.pem"):
            tabq.Client(url).agents()
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert tabq.Client(url).agents() == []
        server.shutdown()


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:port"])
def test_a_bad_url_is_rejected_at_once(url):
    with pytest.raises(tabq.InvalidRequest, match="url: expected"):
        tabq.Client(url)


def test_a_pickle_holds_no_token_from_the_environment(tmp_path, store, name, monkeypatch):
    with Service(tmp_path, store.url, "--token", "first-secret", workers=1) as service:
        monkeypatch.setenv("TABQ_TOKEN", "first-secret")
        client = tabq.Client(service.url)
        pickled = pickle.dumps((client, client.create_agent(name, 2)))
        assert b"first-secret" not in pickled
        assert pickle.loads(pickled)[1].step(**STEP).steps == 1
        monkeypatch.delenv("TABQ_TOKEN")
        with pytest.raises(tabq.Unauthorized):
            pickle.loads(pickled)[1].info()
