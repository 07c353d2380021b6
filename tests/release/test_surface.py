"""Today's agentsd has at least the public surface of each release. `record.py` wrote that down."""

import ast
import json
import pkgutil
import re
from pathlib import Path

import pytest

import agentsd
from agentsd.meta_tools import create_meta_tools
from release import surface

RELEASES = [json.loads(file.read_text()) for file in Path(__file__).with_name("recorded").glob("*/surface.json")]


def released(part):
    """The names that any release had."""
    return sorted({name for release in RELEASES for name in release[part]})


def missing(names, present):
    assert names
    return sorted(set(names) - set(present))


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        done = cli(*arguments)
        assert done.code == 0, done.err
        return done.out

    return run


@pytest.mark.parametrize("part", ["settings", "error_names"])
def test_no_name_is_gone(part):
    """An error crosses a cluster's nodes as its name, also while they run different releases."""
    assert missing(released(part), getattr(surface, part)()) == []


def test_each_exported_name_is_still_imported_from_the_module_that_defined_it():
    exported = [*(getattr(agentsd, name) for name in agentsd.__all__), create_meta_tools]
    assert missing([pkgutil.resolve_name(path) for path in released("exported_names")], exported) == []


def test_no_command_or_flag_is_gone(run):
    assert missing(released("commands"), surface.commands(run)) == []


def test_no_yaml_key_is_gone(run):
    assert missing(released("yaml_keys"), surface.yaml_keys(run)) == []


async def test_no_status_field_is_gone():
    assert missing(released("status_fields"), await surface.status_fields()) == []


async def test_the_meta_tools_take_the_calls_that_they_took():
    present = await surface.meta_tools()
    assert missing(released("meta_tools"), present) == []
    for name, old in (each for release in RELEASES for each in release["meta_tools"].items()):
        assert set(old["parameters"]) <= set(present[name]["parameters"]), name
        assert set(present[name]["required"]) <= set(old["required"]), name


def test_the_methods_take_the_calls_that_they_took():
    present = surface.members()
    assert missing(released("members"), present) == []
    signatures = [each for release in RELEASES for each in release["members"].items()]
    broken = {name: present[name] for name, old in signatures if not extends(present[name], old)}
    assert broken == {}


def extends(new, old):
    """Whether every call that fits the signature `old` means the same to `new`. None stands for an attribute."""
    if None in (new, old) or new.startswith("async") != old.startswith("async"):
        return new == old
    (new_order, new_defaults), (old_order, old_defaults) = parse(new), parse(old)
    added = new_defaults.keys() - old_defaults.keys()
    return (
        new_order[: len(old_order)] == old_order
        and all(name in new_defaults and old in (None, new_defaults[name]) for name, old in old_defaults.items())
        and all(new_defaults[name] for name in added)
    )


def parse(signature):
    """The names that can be given by position, and each parameter's default as text, or None if it has none."""
    found = ast.parse(f"def f{signature.removeprefix('async ')}: ...").body[0].args
    ordered = [*found.posonlyargs, *found.args]
    defaults = [*[None] * (len(ordered) - len(found.defaults)), *found.defaults, *found.kw_defaults]
    named = {each.arg: it and ast.unparse(it) for each, it in zip(ordered + found.kwonlyargs, defaults, strict=True)}
    rest = {stars: "empty" for stars, each in (("*", found.vararg), ("**", found.kwarg)) if each}
    return [each.arg for each in ordered], named | rest


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("(a, b=1, d=2, *, c=3, **more)", True),
        ("(a=0, b=1, c=3)", True),
        ("(b, a=1, *, c=3)", False),
        ("(a, *, b=1, c=3)", False),
        ("(a, b=2, *, c=3)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=3, d)", False),
        ("async (a, b=1, *, c=3)", False),
        (None, False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(new, fits):
    assert extends(new, "(a, b=1, *, c=3)") == fits


async def test_no_route_is_gone(serve):
    server = await serve()

    async def ask(method, path):
        response = await server.http.request(method, path)
        return response.status_code, response.text.replace(path, "PATH")

    async def exists(route):
        """A route's own 404, as for an unknown agent, differs from the 404 of a path beside it that has no route."""
        method, path = re.sub(r"\{\w+\}", "unknown", route.replace("/console/{name}", "/console/main.js")).split()
        answer, beside = await ask(method, path), "/".join([*path.split("/")[:-1][:2], "no/such/route/here"])
        return answer[0] != 405 and answer != await ask(method, beside)

    never = ["GET /gone", "GET /api/agents/{name}/gone", "POST /v1/gone", "POST /hooks/gone", "PUT /api/agents/{name}"]
    assert [route for route in never if await exists(route)] == []
    assert missing(released("routes"), [route for route in released("routes") if await exists(route)]) == []
