"""A section that only this module registers is committed, read, exported, imported, forked and deleted."""

import json
from itertools import permutations

import orjson
import pytest

import tabq
from tabq_core.formats import export
from tabq_core.formats.sections import SECTIONS, Section, create_line_writer
from tabq_core.schema.settings import create_settings
from tabq_core.tables.rows import check_values, set_values
from tabq_core.tables.table import Table
from tabq_service.config import Config
from tabq_service.jobs import transfer
from tabq_service.jobs.edits import ReadRows, SetRows
from tabq_service.jobs.engine import Engine
from tabq_service.jobs.job import Write
from tabq_service.store import agents, scans
from tabq_service.store.commits import ReadSet

TAGS = Section(
    "tags",
    create_line_writer(lambda spec, key, value: [key.decode(), value.decode()]),
    lambda table, line: tuple(text.encode() for text in json.loads(line)),
)
FIELDS = {b"%d" % index: b"value %d" % index for index in range(5000)}


class EditTags(Write):
    """Sets the fields of `values`, or deletes those whose value is None, and returns what they held."""

    def __init__(self, values, clear=False):
        super().__init__()
        self.values, self.clear = values, clear

    def prepare(self, spec):
        return ReadSet(fields={"tags": list(self.values)})

    def run(self, copy, changes):
        fields = TAGS.get_fields(copy.table)
        previous = {key: fields.pop(key, None) for key in self.values}
        fields.update({key: value for key, value in self.values.items() if value})
        changes.mark_changed(self.read_set.fields)
        changes.cleared += ("tags",) * self.clear
        return {"previous": previous, "size": copy.stored_sizes["tags"]}


class ReplaceRows(Write):
    def run(self, copy, changes):
        copy.table = Table(copy.table.spec, copy.table.get_counters())
        values = check_values(copy.table.spec, [{"state": "C", "q": [5, 6]}])
        copy.table.add_missing(list(values))
        set_values(copy.table, values)
        changes.cleared += ("rows",)
        return {}


class DeleteRow(Write):
    def run(self, copy, changes):
        changes.mark_changed({"rows": [b'"A"']})
        return {}


@pytest.fixture
def engine(store, name, monkeypatch):
    monkeypatch.setitem(SECTIONS, "tags", TAGS)
    engine = Engine(Config(redis_url=store.url))
    agents.create_agent(engine.executor, name, export.Contents(create_settings({"actions": 2})))
    return engine


def export_agent(engine, agent_id):
    return b"".join(transfer.export_agent(engine, agent_id))


def read_tags(engine, agent_id):
    return TAGS.get_fields(export.import_table([export_agent(engine, agent_id)]))


def test_no_section_name_starts_with_another():
    assert not any(first.startswith(second) for first, second in permutations(SECTIONS, 2))


def test_a_commit_sets_and_deletes_fields(engine, name):
    engine.run_alone(name, EditTags({b"a": b"1", b"b": b"2"}))
    reply = engine.run_alone(name, EditTags({b"a": None, b"c": b"3"}))
    assert reply == {"previous": {b"a": b"1", b"c": None}, "size": 2}
    assert read_tags(engine, name) == {b"b": b"2", b"c": b"3"}


def test_an_unused_section_has_no_key_and_no_header_field(engine, store, name):
    engine.run_alone(name, SetRows([{"state": "A", "q": [1, 2]}], b"", b""))
    assert b"tags" not in export_agent(engine, name)
    assert read_tags(engine, name) == {}
    assert store.client.keys(f"*{name}*tags") == []


def test_fork_import_replace_and_delete_cover_the_section(engine, store, name):
    empty = export_agent(engine, name)
    engine.run_alone(name, EditTags(FIELDS))
    transfer.fork_agent(engine, name, name + "-fork", {}, b"", False)
    exported = export.export_table(export.import_table([export_agent(engine, name)]))
    transfer.import_agent(engine, name + "-import", exported, b"", False)
    assert read_tags(engine, name + "-fork") == read_tags(engine, name + "-import") == FIELDS
    transfer.import_agent(engine, name, [empty], b"", True)
    for suffix in ("-fork", "-import"):
        agents.delete_agent(engine.executor, name + suffix)
    assert store.client.keys(f"*{name}*tags") == []


@pytest.mark.parametrize("deleted_count", [1, 2500, 4900, 5000])
@pytest.mark.parametrize("pages_before", [0, 2])
def test_a_snapshot_has_each_deleted_field_once(engine, name, deleted_count, pages_before):
    engine.run_alone(name, EditTags(FIELDS))
    with scans.open_snapshot(engine.executor, name) as snapshot:
        pages = (page for section, page in snapshot.read_pages() if section == "tags")
        items = [item for _ in range(pages_before) for item in next(pages).items()]
        engine.run_alone(name, EditTags(dict.fromkeys(list(FIELDS)[:deleted_count])))
        engine.run_alone(name, EditTags({b"0": b"rewritten", b"new": b"1"}))
        items += [item for page in pages for item in page.items()]
    assert sorted(items) == sorted(FIELDS.items())
    assert len(read_tags(engine, name)) == len(FIELDS) - deleted_count + 2


def test_clearing_a_section_interrupts_a_snapshot(engine, name):
    engine.run_alone(name, EditTags({b"a": b"1", b"b": b"2"}))
    with scans.open_snapshot(engine.executor, name) as snapshot:
        engine.run_alone(name, EditTags({b"c": b"3", b"d": b"4"}, clear=True))
        with pytest.raises(tabq.Unavailable) as raised:
            list(snapshot.read_pages())
    assert raised.value.code == "interrupted"
    assert read_tags(engine, name) == {b"c": b"3", b"d": b"4"}


@pytest.mark.parametrize(("job", "expected"), [(ReplaceRows, {"C": [5, 6]}), (DeleteRow, {"B": [3, 4]})])
def test_a_commit_replaces_or_deletes_rows(engine, name, job, expected):
    engine.run_alone(name, SetRows([{"state": "A", "q": [1, 2]}, {"state": "B", "q": [3, 4]}], b"", b""))
    engine.run_alone(name, job())
    reply = engine.run_alone(name, ReadRows(["A", "B", "C"], False))
    assert {row["state"]: row["q"] for row in json.loads(orjson.dumps(reply["rows"]))} == expected
    assert reply["counters"]["states"] == 1


def test_every_staged_key_expires_and_a_superseded_stage_is_deleted(engine, store, name):
    pages = [("tags", {}), ("tags", {b"a": b"1"}), ("tags", {b"b": b"2"})]
    with agents.open_stage(engine.executor, name) as first:
        first.add_pages(pages)
        [key] = store.client.keys(f"*{name}*stage*tags")
        assert store.client.hgetall(key) == {b"a": b"1", b"b": b"2"}
        assert 0 < store.client.ttl(key) <= 120
        with agents.open_stage(engine.executor, name) as second:
            second.add_pages(pages[:2])
            with pytest.raises(tabq.Conflict, match="another import"):
                first.add_pages([("tags", {b"c": b"3"})])
            assert list(map(store.client.hgetall, store.client.keys(f"*{name}*stage*tags"))) == [{b"a": b"1"}]
    assert store.client.keys(f"*{name}*stage*") == []


def test_a_replacement_interrupts_a_scan(engine, name):
    empty = export_agent(engine, name)
    engine.run_alone(name, EditTags(FIELDS))
    pages = scans.scan_section(engine.executor, agents.find_agent(engine.executor, name), TAGS)
    next(pages)
    transfer.import_agent(engine, name, [empty], b"", True)
    with pytest.raises(tabq.Unavailable) as raised:
        list(pages)
    assert raised.value.code == "replaced"
