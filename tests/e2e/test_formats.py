"""The schemas, the hashes and the example configuration say what the programs do."""

import json
import subprocess

import fastavro
import pytest
from fastavro.schema import to_parsing_canonical_form

from support import ROOT, Programs
from support.basics import clean_environment
from support.examples import run_examples


def load(name):
    return json.loads((ROOT / f"schemas/{name}.avsc").read_text())


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from nodes(part)


def definitions(name):
    named = {}
    fastavro.parse_schema(load(name), named)
    # A named type is spelt out only where it is first used, and that differs between the files.
    return {
        name: node.get("symbols") or [(f["name"], f["doc"], f["default"]) for f in node["fields"]]
        for name, node in named.items()
    }


@pytest.mark.parametrize("name", ["job", "result", "audit"])
def test_every_field_has_a_doc_and_room_to_grow(name):
    found = list(nodes(load(name)))
    fields = [field for node in found for field in node.get("fields", [])]
    assert [f["name"] for f in fields if not f.get("doc") or "default" not in f] == []
    assert all(node["default"] == node["symbols"][0] for node in found if "symbols" in node)
    assert len(fields) > 30


@pytest.mark.parametrize("name", ["job", "result"])
def test_the_audit_schema_holds_a_true_copy(name):
    original, audit = definitions(name), definitions("audit")
    assert {key: audit[key] for key in original} == original


def test_the_audit_schema_is_in_step():
    made = subprocess.check_output([ROOT / "schemas/make-audit"], text=True)
    assert (ROOT / "schemas/audit.avsc").read_text() == made, "write schemas/make-audit to it"


@pytest.mark.parametrize("name", ["job", "result", "audit"])
def test_without_its_later_fields_a_schema_is_the_first_edition(name):
    schema = load(name)
    editions = {node["since"] for node in nodes(schema) if "since" in node}
    assert editions == {2}, "teach bare.c and wire.py the new edition"
    with (ROOT / f"tests/fixtures/v1/{name}s.avro").open("rb") as file:
        first = fastavro.reader(file).writer_schema
    enums = {node["name"].split(".")[-1]: node for node in nodes(first) if "symbols" in node}
    for node in nodes(schema):
        if "fields" in node:
            node["fields"] = [field for field in node["fields"] if "since" not in field]
        if "symbols" in node:  # One that is added at the end changes no earlier record.
            del node["symbols"][len(enums[node["name"]]["symbols"]) :]
    assert to_parsing_canonical_form(schema) == to_parsing_canonical_form(first)


def test_the_documented_hashes_are_the_real_ones(local, folder):
    job = {
        "language": "sh",
        "code": "cat - é; echo made > out",
        "files": {"é": "", "b": {"base64": "/w==", "writable": True}},
        "env": {"files": "", "runtime": "native"},
        "limits": {"cpus": 0.5, "timeout": 20},
        "labels": {"k": "v"},
    }
    jobs = [job | {"collect": ["out"]}, job | {"cases": [{}, {"stdin": "x", "args": [""]}]}]
    results = local.using(audit_file=folder / "audit.avro").submit(jobs)
    assert [result["status"] for result in results] == ["ok", "ok"]
    assert run_examples("docs/hashes.md", local, folder) == 3
    with (folder / "audit.avro").open("rb") as file:
        assert len(list(fastavro.reader(file))) == 3


def worker(*args):
    command = [Programs.path("mayfly-worker"), *args]
    return subprocess.check_output(command, env=clean_environment(), text=True)


def test_the_example_configuration_is_in_step():
    example = ROOT / "deploy/mayfly.conf"
    assert example.read_text() == worker("--example-config"), "write --example-config to it"
    assert worker("--check-config", "--config", example) == worker("--check-config")
