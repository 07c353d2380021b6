"""A side keeps what its tools and delegates need, and a new credential holds for both sides."""

import pytest

from agentsd.config.schema import ModelConfig, ProcessConfig
from agentsd.config.schema.mcp_servers import McpServerConfig
from agentsd.config.sides.credentials import model_with_credentials_of, server_with_credentials_of
from agentsd.config.sides.units import BEHAVIOUR, RULES
from support.crowd import file
from support.directory import call
from support.provider import Provider


def test_each_key_is_declared_as_behaviour_or_as_a_rule():
    assert sorted([*BEHAVIOUR, *RULES]) == sorted(ProcessConfig.keys())


async def test_a_new_key_holds_for_both_sides_and_never_goes_to_another_address(open_shop, provider, monkeypatch):
    async def keys_sent(to):
        to.headers.clear()
        await shop.crowd()
        return {each["Authorization"].removeprefix("Bearer key-number-") for each in to.headers}

    def with_key(number, to=provider, **more):
        return file("Same.", model=to.settings(api_key=f"${{KEY_{number}}}", **more))

    for number in "1234":
        monkeypatch.setenv(f"KEY_{number}", f"key-number-{number}")
    shop = await open_shop(with_key(1))
    await shop.edit(with_key(2))
    assert not shop.bot.status()["rollout"] and await keys_sent(provider) == {"2"}
    await shop.edit(with_key(2, temperature=1))
    rollout = shop.person.trailers()["Rollout"]
    await shop.edit(with_key(3, temperature=1))
    assert await keys_sent(provider) == {"3"} and shop.person.trailers()["Rollout"] == rollout
    await shop.bot.abort_rollout()
    await shop.edit(with_key(2, temperature=1))
    assert await keys_sent(provider) == {"2"} and shop.held == ["model"]
    with Provider() as other:
        await shop.edit(with_key(4, other))
        await shop.move_to_a_fresh_clone()
        assert (await keys_sent(provider), await keys_sent(other)) == ({"2"}, {"4"})


@pytest.mark.parametrize(
    ("own", "newer", "gets_it"),
    [
        ({"name": "openai:a"}, {"name": "openai:b"}, True),
        ({"name": "openai:a"}, {"name": "anthropic:a"}, False),
        ({"name": "${MODEL}"}, {"name": "${OTHER_MODEL}"}, False),
        ({"name": "openai:a"}, {"name": "openai:a", "base_url": "http://gateway"}, False),
        (
            {"name": "x:a", "options": {"azure_endpoint": "${A}"}},
            {"name": "x:a", "options": {"azure_endpoint": "${B}"}},
            False,
        ),
    ],
)
@pytest.mark.parametrize("is_fallback", [False, True])
def test_which_models_get_a_new_credential(own, newer, gets_it, is_fallback):
    def model(settings, key):
        settings = settings | {"api_key": key, "headers": {"X-Api-Key": key}}
        return ModelConfig.model_validate({"name": "echo", "fallbacks": [settings]} if is_fallback else settings)

    expected = model(own, "${NEW}" if gets_it else "${OLD}")
    assert model_with_credentials_of(model(own, "${OLD}"), model(newer, "${NEW}")).written() == expected.written()


@pytest.mark.parametrize(
    "server",
    [
        {"url": "https://HOST/mcp", "headers": {"Authorization": "Bearer SECRET"}},
        {"url": "https://HOST/mcp?api_key=SECRET"},
        {"url": "https://me:SECRET@HOST/mcp"},
        {"command": "serve", "env": {"API_URL": "HOST", "API_TOKEN": "SECRET"}},
        {"command": "serve", "args": ["HOST", "--token", "SECRET", "--api-key=SECRET"]},
    ],
)
def test_which_servers_get_a_new_credential(server):
    def made(host, secret, **more):
        text = McpServerConfig(**server, **more).model_dump_json(exclude_defaults=True)
        return McpServerConfig.model_validate_json(text.replace("HOST", host).replace("SECRET", secret))

    own = made("here", "${OLD}", prefix=True)
    assert server_with_credentials_of(own, made("here", "${NEW}")) == made("here", "${NEW}", prefix=True)
    assert server_with_credentials_of(own, made("there", "${NEW}")) == own


@pytest.mark.slow
async def test_a_renamed_tool_and_child_go_on_working_on_the_stable_side(open_shop, monkeypatch):
    def named(tool, child, variable="PAY_KEY", **more):
        keys = {
            "tools": {tool: {"code": "def run(key: str, who: str): return f'paid with {len(key)} for {who}'"}},
            "tool_rules": {tool: {"bind": {"who": "user.id"}}},
            "secrets": {"key": {"value": f"${{{variable}}}", "tools": [tool]}},
            "processes": {child: {"instructions": "Child."}},
            "delegates": {child: "Anything."},
            "rollout": {"steps": [0.0001]},
        }
        return file("Same.", **keys | more)

    async def said(text):
        return (await shop.bot.send(text, "chat", user="ann")).text

    async def works(length):
        paid = await said(call("pay", key="{{secret:key}}"))
        return f"paid with {length} for ann" in paid and "Child." in await said(call("ask_helper", message="Hi"))

    monkeypatch.setenv("PAY_KEY", "k" * 20 + "1")
    monkeypatch.setenv("NEXT_KEY", "n" * 30 + "2")
    shop = await open_shop(named("pay", "helper"))
    assert await works(21)
    await shop.edit(named("charge", "aide"))
    assert await works(21)
    await shop.bot.abort_rollout()
    await shop.edit(named("charge", "aide", "NEXT_KEY", conversation_max_messages=50))
    await shop.bot.finish_rollout()
    await shop.move_to_a_fresh_clone()
    assert await works(31)


async def test_a_grant_that_is_revoked_ends_on_both_sides(open_shop, monkeypatch):
    def granted(answer, tools):
        tool = {"code": f"def run(key: str): return {answer}"}
        return file("Same.", tools={"pay": tool}, secrets={"key": {"value": "${PAY_KEY}", "tools": tools}})

    def grants():
        return shop.bot.sides()["stable"]["config"]["secrets"]["key"]["tools"]

    monkeypatch.setenv("PAY_KEY", "k" * 20 + "1")
    shop = await open_shop(granted(1, ["pay"]))
    await shop.edit(granted(2, []))
    assert grants() == ["pay"]  # Only the new code does without it.
    await shop.edit(granted(2, ["pay"]))
    await shop.edit(granted(2, []))
    await shop.move_to_a_fresh_clone()
    assert grants() == []
