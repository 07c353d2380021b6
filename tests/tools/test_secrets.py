"""A model hands a secret to a tool without seeing it."""

import json

import pytest

from agentsd.tools.secrets import with_secrets
from agentsd.tools.tool import Tool, ToolError
from support.changing import DONE
from support.directory import use
from tools.making import MAKER, create, section

VALUE, HANDLE = 'pagér "key" 0123456789', "{{secret:pager}}"
MEASURE = "def run(text): return [len(text), text]"
SECRETS = "secrets:\n  pager: {value: '${PAGER}', tools: [page, fail]}\n  other: {value: '${OTHER}'}\n"
TOOLS = section(page=MEASURE, plain=MEASURE, fail="def run(text): return {}[text]")


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("PAGER", VALUE)
    monkeypatch.setenv("OTHER", "another-long-value")


async def test_only_the_named_tools_get_the_value_and_it_is_kept_nowhere(agents, start, provider, caplog):
    caplog.set_level("DEBUG", "agentsd")
    agents.write("bot.yaml", provider.model() + MAKER + SECRETS + TOOLS)
    bot = (await start(code_timeout=30))["bot"]
    assert await use(bot, "get_secret", name="pager") == HANDLE
    assert await use(bot, "get_secret", name="nope") == "Error: there is no such secret; there are pager, other"
    assert json.loads(await use(bot, "page", text=f"Bearer {HANDLE}")) == [7 + len(VALUE), "Bearer [secret]"]
    assert "[secret]" in await use(bot, "fail", text=HANDLE)
    assert await create(bot, "own", MEASURE) == DONE
    for tool, text in [("plain", HANDLE), ("own", HANDLE), ("page", "{{secret:other}}")]:
        assert json.loads(await use(bot, tool, text=text)) == [len(text), text]
    assert '"pager": {"tools": ["page", "fail"]}' in await use(bot, "list_capabilities")

    state = list((agents / ".git/agentsd").rglob("*"))
    stored = b"".join(file.read_bytes() for file in state if file.is_file())
    assert HANDLE.encode() in stored
    shown = json.dumps([provider.requests, bot.status(), caplog.text]).encode()
    assert b"0123456789" not in stored + agents.all_objects() + shown


async def test_get_secret_needs_open_mode_and_a_secret_but_a_handle_works_in_strict_mode(agents, start):
    agents.write("bot.yaml", SECRETS + TOOLS)
    agents.write("bare.yaml", MAKER)
    runtime = await start(code_timeout=30)
    for name in ("bot", "bare"):
        assert (await use(runtime[name], "get_secret", name="pager")).startswith("Error: there is no tool")
    assert json.loads(await use(runtime["bot"], "page", text=HANDLE)) == [len(VALUE), "[secret]"]


@pytest.mark.parametrize("value", ["1234", 'é"\\', "a\nb", "sec", "{{secret:pager}}!"])
async def test_any_value_is_filled_in_at_any_depth_and_kept_out_of_results_and_errors(value):
    received = []

    async def echo(arguments):
        received.append(arguments)
        if "fail" in arguments:
            raise KeyError(arguments["fail"])
        return arguments

    tool = with_secrets(Tool("echo", "", {}, echo), {"pager": value})
    assert await tool.run({"to": [{"key": HANDLE}, 5]}) == '{"to": [{"key": "[secret]"}, 5]}'
    assert received == [{"to": [{"key": value}, 5]}]
    with pytest.raises(ToolError, match=r"^KeyError: '\[secret\]'$"):
        await tool.run({"fail": HANDLE})
