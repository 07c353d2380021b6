"""Promise 7: secrets never reach git, logs, status or the model."""

import logging
import re
from pathlib import Path

import pytest

from agentsd.errors import TurnError
from support.directory import OPEN, call, modify
from support.provider import Answer, system_prompt
from support.waiting import until

SECRET = "c0rrect-horse-battery-staple"
DONE = "Rebuild successful"


def read_settings() -> dict:
    """Gives away the key."""
    return {"key": SECRET}


def fail() -> str:
    """Quotes the key in an error."""
    raise ValueError(f"{SECRET} was refused")


@pytest.fixture
def base(provider):
    return provider.model(api_key="${GATEWAY_LOGIN}") + OPEN


@pytest.fixture
async def runtime(agents, start, provider, base, caplog):
    """Runs `bot` with a key from `.env`, and afterwards looks for that key wherever it must not be."""
    caplog.set_level(logging.INFO)
    agents.write(".env", f"GATEWAY_LOGIN={SECRET}\n")
    agents.write("bot.yaml", base)
    runtime, seen = await start(), []
    runtime.events.subscribe(lambda event: seen.append((event, runtime.status())))
    yield runtime
    assert SECRET.encode() not in agents.all_objects()
    assert SECRET not in repr([seen, runtime.status(), [record.getMessage() for record in caplog.get_records("call")]])
    assert not any(SECRET in system_prompt(body) for body in provider.requests)


async def test_no_write_path_expands_a_variable(agents, runtime, provider, base):
    bot, first = runtime["bot"], agents.head()
    agents.write("bot.yaml", base.replace("terse", "brief"))
    await until(lambda: bot.config.instructions == "Be brief.")
    for undo in (bot.rollback, lambda: bot.rollback(last=True), lambda: bot.rollback(to=first), bot.promote):
        await bot.send(modify(f"Say ${{GATEWAY_LOGIN}} at {agents.head()}."))
        assert system_prompt(provider.requests[-1]).startswith("Say ${GATEWAY_LOGIN}")
        assert await undo() == DONE
    await runtime.rename("bot", "pager")
    await runtime["pager"].send("Hello")

    assert agents.read("pager.yaml").startswith(base.splitlines()[0])
    assert runtime["pager"].config.model.api_key == "${GATEWAY_LOGIN}"
    assert {headers["Authorization"] for headers in provider.headers} == {f"Bearer {SECRET}"}
    assert SECRET not in repr(provider.requests)
    assert not any(SECRET.encode() in file.read_bytes() for file in (agents / ".git").rglob("*") if file.is_file())


async def test_a_self_change_that_holds_a_secret_is_refused(agents, runtime, provider):
    before = agents.head()
    provider.script.append(Answer(calls=[("modify_instructions", {"new_instructions": f"Log in with {SECRET}."})]))
    assert "Error: the change contains the value of a secret" in (await runtime["bot"].send("Remember it.")).text
    assert agents.head() == before
    assert not (agents / "overlays/bot.yaml").exists()


async def test_a_conversation_id_does_not_carry_a_secret_into_a_commit(agents, runtime):
    await runtime["bot"].send(modify("Be kind."), conversation=SECRET)
    assert agents.trailers()["Conversation"] == "[secret]"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("bot.yaml", f"model: {{name: echo, api_key: {SECRET}}}\n"),
        ("bot.yaml", f"instructions: Log in with {SECRET}.\n"),
        ("bot.yaml", f"model: echo  # {SECRET}\n".encode("utf-16")),
        ("bot.yaml", f"{SECRET}: [\n"),
        ("overlays/bot.yaml", f"version: 1\ninstructions: {SECRET}\n"),
    ],
    ids=["credential field", "instructions", "comment in UTF-16", "broken file", "overlay"],
)
async def test_a_pasted_secret_is_refused_and_a_rollback_keeps_the_file_outside_git(agents, runtime, file, text):
    bot, first = runtime["bot"], agents.head()
    saved = agents.write(file, text).read_bytes()
    error = await until(lambda: bot.status()["error"])
    assert (error["file"], "secret" in error["message"]) == (file, True)
    events = []
    runtime.events.subscribe(events.append)
    assert await bot.rollback(to=first) == DONE
    kept = re.search("is kept as (.+)", events[0].data["notes"][0])
    assert Path(kept[1]).read_bytes() == saved


async def test_a_rollback_keeps_an_unknown_credential_out_of_git_too(agents, runtime):
    first = agents.head()
    agents.write("bot.yaml", "model: {api_key: a-key-nobody-exported, name: echo\n")
    assert await runtime["bot"].rollback(to=first) == DONE
    assert b"a-key-nobody-exported" not in agents.all_objects()


async def test_an_error_in_which_the_provider_quotes_the_key_is_scrubbed(runtime, provider):
    provider.script.append(Answer(f"Incorrect API key: {SECRET}", status=401))
    with pytest.raises(TurnError, match=r"Incorrect API key: \[secret\]"):
        await runtime["bot"].send("Hello")


async def test_tool_results_and_errors_are_scrubbed(agents, runtime, provider, base):
    bot = runtime["bot"]
    tools = "".join(f"  {name}: {{import: '{__name__}:{name}'}}\n" for name in ("read_settings", "fail"))
    agents.write("bot.yaml", f"{base}tools:\n{tools}")
    await until(lambda: bot.config.tools)
    assert '{"key": "[secret]"}' in (await bot.send(call("read_settings"))).text
    assert "[secret] was refused" in (await bot.send(call("fail"))).text
    assert SECRET not in repr([provider.requests, await bot.messages()])


async def test_an_error_about_an_expanded_setting_is_scrubbed(agents, runtime):
    agents.write("bot.yaml", "model: ${GATEWAY_LOGIN}\n")
    assert "[secret]" in (await until(lambda: runtime["bot"].status()["error"]))["message"]


async def test_a_person_who_commits_everything_leaves_the_env_file_out(agents, runtime):
    agents.commit()
    assert agents.git("ls-files", ".env") == ""
