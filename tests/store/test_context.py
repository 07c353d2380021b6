"""`context`: a durable mapping that the model is shown."""

import pytest

from agentsd import Runtime
from agentsd.errors import InvalidInput, Unavailable


async def test_context_is_shown_to_its_own_agent_and_outlives_a_restart(agents, start, monkeypatch):
    monkeypatch.setenv("PAGER_TOKEN", "pager-secret-0123456789")
    agents.write("bot.yaml", "instructions: Be terse.\n")
    agents.write("other.yaml", "instructions: Be kind.\n")
    async with Runtime(agents.path) as runtime:
        context = runtime["bot"].context
        context.update(shift="day", team=["Zoë"], gone=1, pager="pager-secret-0123456789")
        context["shift"] = "night"
        del context["gone"]
    with pytest.raises(Unavailable, match="stopped"):
        context["late"] = True
    runtime = await start()
    assert runtime["bot"].context == {"shift": "night", "team": ["Zoë"], "pager": "pager-secret-0123456789"}
    shown = 'Be terse.\n\nContext:\npager: "[secret]"\nshift: "night"\nteam: ["Zoë"]\n'
    assert shown in (await runtime["bot"].send("Who?")).text
    assert "Context" not in (await runtime["other"].send("Who?")).text


async def test_what_is_not_json_is_refused_and_changes_nothing(agents, start):
    agents.write("bot.yaml", "instructions: Be terse.\n")
    context = (await start())["bot"].context
    context["kept"] = [1]
    context["kept"].append(2)
    for key, value in [("kept", object()), ("kept", float("nan")), ("kept", "\ud800"), (1, 1), ("a\nb", 1)]:
        with pytest.raises(InvalidInput):
            context[key] = value
    assert context == {"kept": [1]}
