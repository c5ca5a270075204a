"""Runs the examples of every page, and checks its links. CONTRIBUTING.md says how to write an example."""

import doctest
import os
import re
import subprocess
from pathlib import Path

import pytest

import tabq
from tests.support.harness import BIN, ROOT, Service

PAGES = sorted(path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```output\n(.*?)^```\n)?", re.S | re.M)


def read_examples(page):
    """Returns (language, code, expected output) for each block that runs."""
    blocks = CODE_BLOCK.findall((ROOT / page).read_text())
    return [block for block in blocks if block[0] in ("python", "pycon", "sh", "console")]


def assert_output_matches(expected, actual):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected, actual, flags), f"expected:\n{expected}\nactual:\n{actual}"


def run_shell(script):
    result = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, script + result.stdout + result.stderr
    return result.stdout


def run_console_session(session):
    """Runs each `$` command and compares its output. `$ cat FILE` creates the file that it shows."""
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.M):
        if command.startswith("cat "):
            Path(command.removeprefix("cat ")).write_text(expected)
        else:
            assert_output_matches(expected, run_shell(command))


@pytest.fixture(scope="module")
def docs_service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("docs_service"), workers=1) as server:
        yield server


@pytest.fixture
def empty_service(docs_service, tmp_path, monkeypatch):
    """A service with no agents, at TABQ_URL, and an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TABQ_URL", docs_service.url)
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)
    client = tabq.Client()
    for agent in client.agents():
        client.agent(agent.id).delete()
    return docs_service


@pytest.mark.parametrize("page", list(filter(read_examples, PAGES)))
def test_examples_run_and_print_the_output_shown(page, empty_service, capsys):
    namespace, shell_variables = {"__name__": "__main__"}, ""
    for language, code, expected in read_examples(page):
        code = code.replace("http://127.0.0.1:8700", empty_service.url)
        output = ""
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
            output = capsys.readouterr().out
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(code, {"tabq": tabq} | vars(tabq), page, None, 0)
            example.globs["Learner"] = tabq.Learner
            assert doctest.DocTestRunner().run(example).failed == 0
        elif language == "console":
            run_console_session(code)
        else:
            output = run_shell(shell_variables + code)
            shell_variables += "".join(re.findall(r"^\w+=.*\n", code, re.M))
            assert expected or not re.search(r'"status":[45]\d\d', output), output
        if expected:
            assert_output_matches(expected, output)


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_and_anchors_exist(page):
    source = ROOT / page
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", source.read_text())):
        target = source.parent / path if path else source
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", target.read_text()), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path
