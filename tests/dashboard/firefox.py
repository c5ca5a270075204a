"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import itertools
import json
import shutil
import signal
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.support.harness import Process, build_clean_environment, find_free_port

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
LOOPBACK_ONLY = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.errors = []
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self._send("session.subscribe", events=["log.entryAdded"], contexts=[self._context])

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def get_texts(self, selector):
        return json.loads(
            self._run(f"JSON.stringify([...document.querySelectorAll({selector!r})].map(e => e.innerText))")
        )

    def click(self, selector):
        self._run(f"document.querySelector({selector!r}).click()")

    def _run(self, script):
        reply = self._send("script.evaluate", expression=script, target={"context": self._context}, awaitPromise=False)
        return reply["result"].get("value")

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=60)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@contextmanager
def open_firefox_tab(profile_directory):
    port = find_free_port()
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile_directory, "--remote-debugging-port", port]
    firefox = Process(profile_directory, command, build_clean_environment(HOME=str(profile_directory)))
    firefox.port = port
    preferences = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in LOOPBACK_ONLY.items())
    (profile_directory / "user.js").write_text("".join(preferences))
    firefox.start()
    try:
        with connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket:
            yield Tab(socket)
    finally:
        firefox.stop(signal.SIGKILL)
