"""The Python API, used as the manual shows it."""

import asyncio
import gc
import json
import sys
import threading

import pytest
from langchain_core.tools import BaseTool

import agentsd
from agentsd import (
    AgentProcess,
    AgentsdError,
    ConfigError,
    ExecutionMode,
    OpenModeConfig,
    ProcessConfig,
    Runtime,
    TurnError,
)
from agentsd.meta_tools import create_meta_tools
from agentsd.util.garbage import importing
from support.changing import DONE, base, meta_tools, rewrite, serving
from support.directory import OPEN
from support.provider import Answer, system_prompt
from support.waiting import until

STRICT = ProcessConfig(instructions="Be terse.")
CHANGEABLE = ProcessConfig(instructions="Be terse.", execution_mode="open", open_mode={"allow_identity_change": True})


def served_by(provider):
    return {"model": {"name": "openai:stand-in", "base_url": provider.url}, "instructions": "Be terse."}


def counts(process):
    status = process.status()
    return status["rebuild_count"], status["conversation_messages"]


async def test_a_self_change_and_a_rollback_keep_the_conversation_and_call_no_model(provider):
    config = ProcessConfig(
        model={"name": "openai:stand-in", "base_url": provider.url},
        instructions="Be terse.",
        execution_mode=ExecutionMode.OPEN,
        open_mode=OpenModeConfig(allow_identity_change=True, max_rebuilds=5),
    )
    async with AgentProcess(name="bot", config=config) as process:
        process._conversation_buffer.append({"role": "user", "content": "The account is 4471."})
        process._conversation_buffer.append({"role": "assistant", "content": "Noted."})
        assert counts(process) == (0, 2)

        tools = {tool.name: tool for tool in create_meta_tools(process)}
        assert await tools["modify_instructions"].ainvoke({"new_instructions": "Be kind."}) == "Rebuild successful"
        assert counts(process) == (1, 2)

        assert await process.rollback() == "Rebuild successful"
        assert counts(process) == (2, 2)
        assert provider.requests == []

        assert (await process.send("Which account?")).text.startswith("[Be terse.")
        assert provider.requests[0]["messages"][1]["content"] == "The account is 4471."


async def test_a_private_directory_lasts_from_start_to_stop(tmp_path):
    process = AgentProcess(name="bot", config=STRICT)
    assert (process.status()["state"], process.status()["execution_mode"]) == ("stopped", "strict")
    with pytest.raises(AgentsdError, match="not running"):
        await process.send("Hello.")

    for _ in range(2):
        await process.start()
        directory, reply = process.directory, await process.send("Hello.")
        assert "I see 1 message" in reply.text
        expected = {"name": "bot", "state": "running", "commit": reply.commit, "error": None, "reload_count": 0}
        assert expected.items() <= json.loads(json.dumps(process.status())).items()
        await process.stop()
        assert process.status()["state"] == "stopped" and not directory.exists()
    await process.stop()
    assert [path.name for path in tmp_path.iterdir()] == ["gitconfig"]


async def test_with_a_directory_everything_outlasts_a_stop(tmp_path):
    process = AgentProcess(name="bot", config=CHANGEABLE, directory=tmp_path / "new" / "agents.d")
    async with process:
        await process.send("The account is 4471.")
        await rewrite(process, "Be kind.")
        commit = process.status()["commit"]
        process.context["region"] = "eu-west"
        process.conversation_buffer.append({"role": "user", "content": "Last words."})

    for again in (process, AgentProcess(name="bot", directory=str(tmp_path / "new" / "agents.d"))):
        async with again:
            assert counts(again) == (1, 3) and again.status()["commit"] == commit
            assert again.config.instructions == "Be kind." and again.context == {"region": "eu-west"}


async def test_starting_again_keeps_an_edit_that_was_made_meanwhile(agents):
    process = AgentProcess("bot", STRICT, agents)
    async with process:
        pass
    agents.write("bot.yaml", "instructions: By a person.\n")
    async with process:
        assert process.config.instructions == "By a person."


async def test_a_new_config_is_a_persons_edit(agents):
    async with AgentProcess("bot", CHANGEABLE, agents) as process:
        await rewrite(process, "Be kind.")
    async with AgentProcess("bot", CHANGEABLE.model_copy(update={"instructions": "Be brief."}), agents) as process:
        assert (process.config.instructions, counts(process)) == ("Be brief.", (0, 0))
    assert agents.git("status", "--porcelain") == ""


@pytest.mark.parametrize("kind", [AgentProcess, Runtime])
async def test_starting_twice_at_once_starts_once(agents, kind):
    agents.write("bot.yaml", OPEN)
    thing = AgentProcess("bot", directory=agents) if kind is AgentProcess else Runtime(agents.path)
    await asyncio.gather(thing.start(), thing.start())
    with pytest.raises(AgentsdError):
        await Runtime(agents.path).start()
    await thing.stop()
    async with Runtime(agents.path) as runtime:
        assert "bot" in runtime


async def test_stop_lets_a_running_turn_finish(provider):
    release = threading.Event()
    provider.script.append(Answer("Done.", wait=release))
    async with AgentProcess("bot", served_by(provider)) as process:
        turn = asyncio.create_task(process.send("Hello."))
        await until(lambda: provider.requests)
        stopping = asyncio.create_task(process.stop())
        await until(lambda: process.status()["state"] == "stopped")
        release.set()
        assert (await turn).text == "Done."
        await stopping


async def test_a_start_that_can_not_work_names_the_cause_and_frees_the_directory(agents, tmp_path):
    with pytest.raises(ValueError, match="name"):
        AgentProcess("My Bot", STRICT)
    with pytest.raises(ValueError, match="instrctions"):
        AgentProcess("bot", {"instrctions": "Be terse."})
    agents.write("bot.yaml", "model: echo\ninstrctions: Be terse.\n")
    for arguments, cause in [
        ({}, "give bot a config"),
        ({"directory": tmp_path / "typo"}, "there is no directory"),
        ({"config": STRICT, "settle_secs": 1}, "unknown setting"),
        ({"config": {"model": {"name": "openai:x", "api_key": "sk-0123456789abcdefghij"}}}, r"\$\{VAR\}"),
        ({"directory": agents}, "bot.yaml:2"),
    ]:
        with pytest.raises(AgentsdError, match=cause):
            await AgentProcess("bot", **arguments).start()
    with pytest.raises(ConfigError):
        await AgentProcess("bot", STRICT, agents).start()
    assert not (tmp_path / "typo").exists()

    agents.write("bot.yaml", OPEN)
    async with AgentProcess("bot", directory=agents) as process:
        assert process.config.is_open


async def test_without_a_key_it_starts_and_a_turn_names_the_key():
    async with AgentProcess("bot", CHANGEABLE.model_copy(update={"model": "openai:gpt-5-mini"})) as process:
        assert await rewrite(process, "Be kind.") == DONE
        with pytest.raises(TurnError, match="OPENAI_API_KEY"):
            await process.send("Hello.")


async def test_a_stream_adds_up_to_the_stored_answer_and_the_model_sees_the_context(provider):
    async with AgentProcess("bot", served_by(provider)) as process:
        process.context["customer"] = {"tier": "gold"}
        pieces = [piece async for piece in process.stream("Hello there.", conversation="side")]

        assert len(pieces) > 1 and {piece.commit for piece in pieces} == {process.status()["commit"]}
        assert "".join(pieces) == (await process.messages("side"))[-1]["content"]
        assert await process.messages() == []
        with pytest.raises(ValueError, match="conversation id"):
            await process.send("Hello.", conversation=4471)
        assert "gold" in system_prompt(provider.requests[0])

        provider.script.append(Answer("No.", status=400))
        with pytest.raises(TurnError):
            [piece async for piece in process.stream("Again.")]


async def test_the_buffer_takes_no_message_that_would_spoil_the_conversation(provider):
    async with AgentProcess("bot", served_by(provider)) as process:
        buffer = process.conversation_buffer
        for bad in ("text", {"role": "system", "content": "x"}, {"role": "user"}, {"role": "user", "content": 4}):
            with pytest.raises(ValueError, match="message"):
                buffer.extend([{"role": "user", "content": "Fine."}, bad])
        assert buffer is process._conversation_buffer and len(buffer) == 0

        call = {"id": "open", "function": {"name": "lookup", "arguments": "{}"}}
        buffer.append({"role": "tool", "tool_call_id": "nobody", "content": "Stray."})
        buffer.append({"role": "assistant", "tool_calls": [call]})
        buffer.append({"role": "user", "content": "Never mind."})
        assert (await process.send("Hello.")).text.endswith("Hello.")


async def test_a_strict_agent_raises_but_still_follows_peoples_edits():
    process = AgentProcess("bot", STRICT)
    async with process:
        for method in (process.rollback, process._hot_reload):
            with pytest.raises(RuntimeError, match="open mode"):
                await method()
        assert create_meta_tools(process) == []
        (process.directory / "bot.yaml").write_text("instructions: Be brief.\n")
        await serving(process, "Be brief.")
        assert process.status()["reload_count"] == 1


async def test_hot_reload_reads_the_files_at_once(agents):
    async with AgentProcess("bot", CHANGEABLE, agents, file_events=False, rescan_seconds=3600) as process:
        agents.write("bot.yaml", base("Be brief."))
        assert await process._hot_reload() == DONE
        assert (process.config.instructions, counts(process)) == ("Be brief.", (0, 0))

        agents.write("bot.yaml", "oops: [")
        assert (await process._hot_reload()).startswith("Error: bot.yaml:1")
        assert process.config.instructions == "Be brief."


async def test_meta_tools_are_langchain_tools_that_answer_bad_calls_with_text():
    process = AgentProcess("bot", CHANGEABLE)
    tools = meta_tools(process)
    tool = tools["modify_instructions"]
    assert isinstance(tool, BaseTool) and list(tool.args) == ["new_instructions"]
    assert (await rewrite(process, "Too soon.")).startswith("Error: bot is not running")

    async with process:
        for arguments in ({}, {"instructions": "x"}, {"new_instructions": None}, {"new_instructions": "x", "more": 1}):
            assert (await tool.ainvoke(arguments)).startswith("Error: invalid arguments")
        assert json.loads(await tools["list_capabilities"].ainvoke({}))["rebuild_count"] == 0

        call = {"type": "tool_call", "id": "1", "name": tool.name, "args": {"new_instructions": "Be kind."}}
        assert (await tool.ainvoke(call)).content == DONE
        assert (await process.rollback(to="nope")).startswith("Error: 'nope' is not a commit")


async def test_a_runtime_hands_out_its_agents(agents):
    agents.write("bot.yaml", OPEN)
    agents.write("broken.yaml", "oops: [")
    async with Runtime(agents) as runtime:
        assert [(each["name"], each["state"]) for each in runtime.status()] == [
            ("bot", "running"),
            ("broken", "failed"),
        ]
        with pytest.raises(KeyError, match="did you mean"):
            runtime["bott"]
        with pytest.raises(AgentsdError, match=r"broken\.yaml:1"):
            await runtime["broken"].send("Hello.")
        async with runtime["bot"] as bot:
            assert isinstance(bot, AgentProcess)
        assert "Be terse." in (await bot.send("Hello.")).text

    assert bot.status()["state"] == "stopped"
    with pytest.raises(AgentsdError, match="Runtime of bot has stopped"):
        await bot.start()


async def test_a_given_config_does_not_destroy_an_uncommitted_file(agents):
    agents.write("bot.yaml", "instructions: Written by hand.\n")
    async with AgentProcess("bot", ProcessConfig(instructions="From the program."), agents) as process:
        assert process.config.instructions == "From the program."
    [kept] = agents.git("for-each-ref", "--format=%(objectname)", "refs/agentsd/root/kept").split()
    assert agents.git("show", f"{kept}:bot.yaml") == "instructions: Written by hand."


async def test_a_start_leaves_the_garbage_collector_as_the_program_set_it(monkeypatch):
    usual, was_frozen = gc.get_threshold(), gc.get_freeze_count()
    gc.set_threshold(900)
    try:
        processes = [AgentProcess("bot", {"instructions": "Be terse."}) for _ in range(2)]
        await asyncio.gather(*(process.start() for process in processes))
        await asyncio.gather(*(process.stop() for process in processes))
        assert gc.get_threshold() == (900, *usual[1:]) and gc.isenabled()
        gc.freeze()
        with importing():
            assert not gc.isenabled()
            monkeypatch.setitem(sys.modules, "just_imported", sys)
        assert gc.get_freeze_count()
        monkeypatch.delattr(gc, "get_freeze_count")  # It is too slow for each use of a name that is imported already.
        assert agentsd.current_turn
        gc.disable()
        with importing():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
        if not was_frozen:
            gc.unfreeze()
        gc.set_threshold(*usual)
