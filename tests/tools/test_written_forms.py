"""Overlay entries as text: in the overlay, in a base file after promote, and in an editor."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from agentsd.changes.planners.promote import promoted_spec
from agentsd.config.json_schema.editor_schema import json_schema
from agentsd.config.loader import Loader
from agentsd.config.variables import Environment
from agentsd.history.ledger import change_ids
from config.loading import LIMITS, load, refusal

LOADER = Loader(LIMITS, Environment({}))
AWKWARD = ["no", "null", "1", "1e3", "0x1", "1_0", "2020-01-01", "2020-13-45", "true", "0o7"]
PIECES = [*AWKWARD, "\n", " ", "\t", "\r", "# ", ": ", "- ", "${x}", "<<", "=", "---", "'", '"', "\x85", "\u2028", "a"]
texts = st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
names = st.sampled_from([*AWKWARD, "a", "b-c"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2), max_leaves=4
)


@st.composite
def overlays(draw):
    trigger = {"type": "webhook", "message": draw(texts)}
    parameters = {"type": "object", "properties": {draw(texts): {"default": draw(values)}}}
    code = f"def run(**given):\n    return {draw(texts)!r}" + draw(st.sampled_from(["", "\n", "\n\n", " \n", "\r\n"]))
    return {
        f"tools.{draw(names)}": {"description": draw(texts), "parameters": parameters, "code": code},
        f"mcp_servers.{draw(names)}": {"url": "https://mcp.example/a"},
        f"triggers.{draw(names)}": trigger,
        f"processes.{draw(names)}": {"instructions": draw(texts.filter(bool)), "triggers": {draw(names): trigger}},
    }


@given(overlays())
@pytest.mark.slow
def test_an_overlay_reads_back_as_it_was_written(entries):
    written = load("model: echo").with_entries(entries)
    read = LOADER.load("bot", written.files.get)
    assert read.overlay.entries == written.overlay.entries
    assert read.overlay.render() == written.files[written.overlay_path]


@pytest.mark.parametrize(
    "base",
    [
        "# one\nmodel: echo  # two\n# three",
        "tools:  # one\n  # two\nmcpServers: {}  # three\ntriggers:\n",
        "# one\nmcpServers:\n    old:\n        command: x  # two\n\n# three\ntools:\n  old:\n    code: |\n"
        "      def run(): pass\n",
        '# one\n{"mcpServers": {"old": {"command": "x"}},  # two\n "model": "echo"}\n# three\n',
    ],
    ids=["absent", "empty", "blocks", "json"],
)
@settings(max_examples=12)
@given(overlays())
@pytest.mark.slow
def test_promote_keeps_meaning_comments_and_spelling_in_any_layout(base, entries):
    spec = load(base).with_entries(entries)
    promoted = promoted_spec(SimpleNamespace(loader=LOADER), spec)
    text = promoted.files["bot.yaml"].decode()
    assert promoted.base == spec.config
    assert all(comment in text for comment in ("# one", "# two", "# three"))
    assert ("mcp_servers" in text) != ("mcpServers" in base)


def test_indentation_that_changes_what_code_does_makes_another_change():
    def ids(code):
        return change_ids({}, {"tools.t": {"code": code}})

    inside = "def run(a):\n    for x in a:\n        print(x)\n        return x\n"
    assert ids(inside) == ids(inside.replace("    ", "  ") + "\n")
    assert ids(inside) != ids(inside.replace("        return", "    return"))


EDITOR = Draft202012Validator(json_schema())


@pytest.mark.parametrize(
    "text",
    [
        "tools: {t: {code: 'def run(a): pass', parameters: {type: object, properties: {a: {}}}, timeout: 2}}",
        "secrets: {pager: {value: '${PAGER}', tools: [page]}}",
        "mcpServers: {a: {type: streamable-http, url: 'https://mcp.example'}, b: {command: x, args: [1], env: {A: 1}}}",
        "triggers: {a: {type: cron, cron_expression: '0 2 * * *', timezone: UTC}, b: {type: webhook, trusted: yes}}",
        "processes: {kid: {instructions: Hi., triggers: {a: {type: event, topic: deploys}}}}",
        "budget: {max_runs_per_day: 5}\nmission: {objective: Win., success_criteria: [Won.]}\nhealth: {}\nmemory:",
        "secrets:\nmcpServers:\ntriggers:\nprocesses:\nbudget:",
    ],
)
def test_an_editor_accepts_every_section(text):
    assert load(text)
    EDITOR.validate(YAML(typ="safe").load(text))


@pytest.mark.parametrize(
    "text", ["secrets: {a: {tools: []}}", "triggers: {a: {type: corn}}", "mcpServers: {a: {comand: x}}"]
)
def test_an_editor_marks_mistakes_in_them(text):
    assert refusal(text)
    assert not EDITOR.is_valid(YAML(typ="safe").load(text))
