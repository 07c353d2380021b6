"""What becomes of the tools and instructions that a server lists, however it writes them."""

import json

from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from agentsd.tools.mcp.listing import read_listing
from agentsd.tools.schemas import portable
from mcp_servers.kit import SECRET, Program, base, becomes, rejected, servers, steer
from mcp_servers.small import TOOLS
from support.directory import use
from support.internals import store_of
from support.waiting import until

TEXT = {"type": "string"}
BY_ID = {"properties": {"by": {"const": "id"}, "id": TEXT}, "required": ["by", "id"]}
BY_NAME = {"properties": {"by": {"const": "name"}, "name": TEXT, "exact": {}}, "required": ["by", "name"]}
SLOPPY = {
    "count": {"type": "int", "minimum": 0, "exclusiveMinimum": True, "required": True, "description": None},
    "pair": {"type": "array", "items": [TEXT, TEXT]},
    "order": {"$ref": "#/$defs/Missing", "description": "Which."},
    "word": "string",
    "letters": {"type": "string", "pattern": r"^\p{L}+$", "default": {"type": "array"}},
}


def tool(name, schema):
    return {"name": name, "inputSchema": schema}


async def test_a_faulty_tool_is_mended_or_left_out_and_the_others_serve(agents, launch, program, provider):
    entries = [
        tool("empty", {}),
        {"name": "bare", "description": None, "outputSchema": {"description": "No type."}, "annotations": 5},
        tool("either", {"oneOf": [BY_ID, BY_NAME]}),
        tool("referred", {"$ref": "#/$defs/Id", "$defs": {"Id": {"allOf": [BY_ID], "not": {"required": ["x"]}}}}),
        tool("sloppy", {"type": "object", "properties": SLOPPY, "required": None}),
        tool(
            "odata", {"type": "object", "properties": {"$top": TEXT, "a[b]": TEXT, "a_b_": TEXT}, "required": ["$top"]}
        ),
        tool("list", {"type": "array"}),
        tool("deep", json.loads('{"properties": {"a": ' * 40 + "{}" + "}}" * 40)),
        {"description": "Nameless."},
    ]
    steer(program, "pages", [{"tools": entries}])
    bot = await launch(base(small=program.config()) + provider.model())
    assert (await becomes(bot, "small", "up"))["warnings"] == [
        "the tool 'list' is left out: its inputSchema does not describe an object",
        "the tool 'deep' is left out: its inputSchema is nested more than 64 deep",
        "the tool '' is left out: it has no name",
    ]
    assert json.loads(await use(bot, "odata", _top="5", a_b_="x")) == {"$top": "5", "a_b_": "x"}
    sent = {each["function"]["name"]: each["function"]["parameters"] for each in provider.requests[0]["tools"]}
    assert sent["empty"] == sent["bare"] == {"type": "object", "properties": {}}
    assert sent["either"] == {
        "type": "object",
        "properties": {"by": {"anyOf": [{"const": "id"}, {"const": "name"}]}, "id": TEXT, "name": TEXT, "exact": {}},
        "required": ["by"],
        "description": 'Give one of these sets of arguments: (by="id", id) or (by="name", name, optional exact).',
    }
    assert {key: value for key, value in sent["referred"].items() if key != "$defs"} == {"type": "object", **BY_ID}
    assert sent["sloppy"]["properties"] == {
        "count": {"minimum": 0},
        "pair": {"type": "array", "items": {}},
        "order": {"description": "Which."},
        "word": {},
        "letters": SLOPPY["letters"],
    }
    assert len(sent["odata"]["properties"]) == 3 and sent["odata"]["required"] == ["_top"]
    for schema in sent.values():
        Draft202012Validator.check_schema(schema, format_checker=None)
    agents.write("bot.yaml", base(small=program.config(tools=["list"])))
    assert "the tool 'list' can't be used: its inputSchema" in (await rejected(bot))["message"]


def test_a_sound_schema_stays_as_it_is_and_a_circle_of_references_ends():
    tree = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}
    assert portable(tree) == tree
    assert portable({"allOf": [{"$ref": "#"}, {"$ref": "#"}], "properties": {"a": TEXT}})["properties"] == {"a": TEXT}


KEYWORDS = st.sampled_from(
    [
        "type",
        "properties",
        "required",
        "items",
        "oneOf",
        "allOf",
        "not",
        "enum",
        "$ref",
        "$defs",
        "description",
        "other",
    ]
)
WORDS = st.sampled_from(["object", "array", "#", "#/other", "#/properties", "#/oneOf/0", "a b", 1, True, None])
JUNK = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3))


@given(st.dictionaries(KEYWORDS, JUNK, max_size=4))
def test_any_schema_is_left_out_or_becomes_one_that_providers_take(schema):
    listing = read_listing([tool("any", schema)], (), "", None)
    assert len(listing.tools) + len(listing.left_out) == 1
    for each in listing.tools:
        Draft202012Validator.check_schema(each.parameters)
        assert each.parameters["type"] == "object"
        assert not each.parameters.keys() & {"oneOf", "anyOf", "allOf", "not", "enum", "$ref"}


async def test_pages_are_followed_past_an_empty_one_but_not_for_ever(launch, program):
    pages = [{"tools": [], "nextCursor": "1"}, {"tools": [tool("late", {})]}]
    steer(program, "pages", pages)
    bot = await launch(base(small=program.config()), mcp_probe_seconds=0.01)
    assert await becomes(bot, "small", "up") == {"state": "up", "error": None, "tools": 1}
    steer(program, "pages", [pages[0], pages[1] | {"nextCursor": "1"}])
    assert "does not end" in (await until(lambda: servers(bot)["small"].get("warnings")))[0]
    assert bot.status()["tools"] == ["late"]


async def test_no_tool_is_missing_in_silence(agents, start, program, tmp_path):
    barren = Program(tmp_path / "barren")
    steer(barren, "pages", [{"tools": []}])
    configs = {
        "all": program.config(tools=["*"], disabledTools=["die"]),
        "misspelt": program.config(tools=["ehco"], exclude_tools=["dei"], prefix=True),
        "none": program.config(tools=[]),
        "barren": barren.config(),
    }
    agents.write("bot.yaml", base(**configs))
    runtime = await start()
    found = {name: (await becomes(runtime["bot"], name, "up")).get("warnings") for name in configs}
    assert set(runtime["bot"].status()["tools"]) == set(TOOLS) - {"die"}
    assert found == {
        "all": None,
        "misspelt": [
            "the server has no tool 'ehco'; did you mean 'echo'?",
            "the server has no tool 'dei'; did you mean 'die'?",
        ],
        "none": ["tools and exclude_tools leave none of its tools"],
        "barren": ["the server lists no tools"],
    }

    expected = {f"mcp_servers.{name}: {each}" for name, warnings in found.items() for each in warnings or ()}

    async def are_journalled():
        return expected <= {each["message"] for each in await store_of(runtime).journal.read("bot", 0, 100)}

    await until(are_journalled)


async def test_a_servers_instructions_reach_the_model_scrubbed_cut_and_unchanged_by_an_outage(
    launch, program, provider, monkeypatch
):
    monkeypatch.setenv("PAGER_TOKEN", SECRET)
    steer(program, "greeting", {"instructions": f"Search before you write. {SECRET} " + "x" * 9000})
    bot = await launch(base(small=program.config(), unused=program.config(tools=[])) + provider.model())
    await becomes(bot, "small", "up")
    await becomes(bot, "unused", "up")
    (program / "broken").touch()
    await use(bot, "die")
    await becomes(bot, "small", "down")
    await bot.send("Hello")
    [system] = {request["messages"][0]["content"] for request in provider.requests}
    assert "The MCP server small says of its tools:\nSearch before you write. [secret] xxx" in system
    assert "unused" not in system and len(system) < 4500


async def test_a_tool_that_is_for_an_app_alone_is_neither_offered_nor_called(agents, launch, program):
    audiences = {"button": ["app"], "nobodys": [], "both": ["model", "app"], "unsaid": None}
    entries = [tool(name, {}) | {"_meta": {"ui": {"visibility": each}}} for name, each in audiences.items()]
    steer(program, "pages", [{"tools": entries}])
    bot = await launch(base(small=program.config()))
    assert "warnings" not in await becomes(bot, "small", "up")
    assert sorted(bot.status()["tools"]) == ["both", "unsaid"]
    assert "there is no tool 'button'" in await use(bot, "button")
    agents.write("bot.yaml", base(small=program.config(tools=["button"])))
    assert "visibility keeps it from the model" in (await rejected(bot))["message"]
