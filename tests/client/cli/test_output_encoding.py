"""The commands, where standard output is not UTF-8."""

import subprocess

from tests.support.harness import BIN, build_clean_environment


def test_what_the_encoding_lacks_is_escaped(service, new_agent):
    agent = new_agent(["↑", "é"])
    agent.set_q({"東京": [1, 2]})
    environment = build_clean_environment(TABQ_URL=service.url, PYTHONIOENCODING="cp1252")
    output = subprocess.run([BIN / "tabq", "show", agent.id], capture_output=True, env=environment, check=True)
    assert all(text in output.stdout.decode("cp1252") for text in (r"\u2191", "é", r"\u6771\u4eac"))
