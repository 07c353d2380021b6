"""Checks, tracing and health go by what each side gets, and not by the newest files."""

import contextlib
import json

import pytest

from agentsd import AgentsdError
from support.crowd import file
from support.directory import modify
from support.internals import reconcile_all
from support.provider import Answer, by_default, system_prompt

AGENT = "/api/agents/bot"
POLITE = {"polite": {"say": "Hello", "expect": {"not_contains": "Rude"}}}


@pytest.fixture
async def desk(agents, serve):
    """An agent whose own text `Rude.` was aborted, and whose prompt file has changed for everyone since."""

    async def edit(own, shared):
        agents.write("shared.md", shared)
        agents.write("bot.yaml", file([own, {"file": "shared.md"}], gate="none", checks=POLITE))
        if server:
            await reconcile_all(server.runtime)

    async def events(action, **body):
        lines = (await server.http.post(f"{AGENT}/{action}", json=body)).raise_for_status().text.splitlines()
        return [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data: {")]

    server = None
    await edit("Kind.", "One.")
    server = await serve()
    server.bot, server.events = server.runtime["bot"], events
    await edit("Rude.", "One.")
    server.aborted = agents.head()
    await server.bot.abort_rollout()
    await edit("Rude.", "Two.")
    await server.bot.finish_rollout()
    return server


async def test_a_commit_is_tested_and_replayed_as_it_served(desk):
    reply = await desk.bot.send("Hello", "chat")
    [turn] = [each for each in await desk.events("replay", conversation="chat", at=reply.commit) if "real" in each]
    assert "Kind." in reply.text and "Kind." in str(turn["replayed"]) and "Rude." not in str(turn["replayed"])
    for commit, state in [(reply.commit, "passed"), (desk.aborted, "failed"), (None, "failed")]:
        assert [each["state"] for each in await desk.events("test", at=commit) if "state" in each] == [state]


async def test_bisect_blames_the_commit_that_gave_customers_the_fault(desk, agents):
    async def first_bad(**body):
        [end] = [each for each in await desk.events("bisect", check="polite", **body) if "first_bad" in each]
        return end["first_bad"] and end["first_bad"]["commit"]

    assert await first_bad() is None
    good = agents.head()
    await desk.bot.finish_rollout()
    assert await first_bad() == await first_bad(good=good) == agents.head()


async def test_finish_releases_no_held_edit_that_fails_the_gate(open_shop):
    shop = await open_shop(file("Kind.", gate="all"))
    await shop.edit(file("Rude.", gate="all"))
    await shop.bot.abort_rollout()
    await shop.edit(file("Rude.", gate="all", checks=POLITE))
    with pytest.raises(AgentsdError, match="the check polite failed"):
        await shop.bot.finish_rollout()
    assert await shop.heard() == {"Kind."}
    await shop.edit(file("Rude.", gate="all", checks={"any": {"say": "Hello", "expect": {"contains": "Hello"}}}))
    await shop.bot.finish_rollout()
    assert await shop.heard() == {"Rude."}


@pytest.mark.parametrize("on_failure", ["suspend", "rollback"])
async def test_only_failures_of_the_stable_side_suspend_an_agent(open_shop, provider, on_failure):
    async def fail(**how):
        for _ in range(3):
            with contextlib.suppress(AgentsdError):
                await shop.bot.send("Hi", "operator", **how)
        return shop.bot.status()["state"]

    provider.respond = lambda body: Answer(status=400) if "Broken" in system_prompt(body) else by_default(body)
    keys = {"model": provider.settings(), "health": {"on_failure": on_failure, "max_consecutive_failures": 2}}
    shop = await open_shop(file("Good.", **keys))
    await shop.edit(file("Broken.", **keys))
    assert await fail(candidate=True) == "running"
    await shop.bot.abort_rollout()
    assert await fail(candidate=True) == "running"
    provider.respond = lambda _: Answer(status=400)
    assert await fail() == "suspended"


async def test_health_undoes_a_self_change_while_the_stable_side_answers(open_shop, provider):
    provider.respond = lambda body: Answer(status=400) if "Broken" in system_prompt(body) else by_default(body)
    health = {"on_failure": "rollback", "max_consecutive_failures": 2}
    shop = await open_shop(file("Good.", model=provider.settings(), health=health, rollout={"steps": [0.0001]}))
    for text in (modify("Broken."), "Again"):
        with pytest.raises(AgentsdError):
            await shop.bot.send(text, "maker")
        assert "Good." in (await shop.bot.send("Hi", "customer")).text
    assert shop.bot.status()["overlay"] == []
