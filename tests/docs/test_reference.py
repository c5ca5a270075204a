"""The generated reference is current and complete."""

import pytest

import tabq
from scripts.generate_reference import OUTPUT_DIRECTORY, render_pages
from tabq_core.schema.settings import Settings
from tabq_service.web.routing import ROUTES


def test_generated_pages_are_current():
    stale_pages = [name for name, text in render_pages().items() if (OUTPUT_DIRECTORY / name).read_text() != text]
    assert stale_pages == [], "run `python scripts/generate_reference.py`"


def list_python_names():
    names = [f"{module.__name__}.{name}" for module in (tabq, tabq.envs) for name in module.__all__ if name != "envs"]
    for public_class in (tabq.Actor, tabq.Agent, tabq.Client, tabq.Learner):
        members = [name for name in dir(public_class) if name[0] != "_" and callable(getattr(public_class, name))]
        names += [f"{public_class.__name__}.{name}" for name in members]
    return names


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings.md", list(Settings.model_fields)),
        ("routes.md", [f"{route.method} {route.path}" for route in ROUTES]),
        ("python.md", list_python_names()),
    ],
    ids=["settings", "routes", "python"],
)
def test_every_public_name_has_a_heading(page, names):
    text = (OUTPUT_DIRECTORY / page).read_text()
    assert names
    assert [name for name in names if f"# `{name}`\n" not in text] == []
