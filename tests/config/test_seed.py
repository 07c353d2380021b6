"""A configuration that a program gives is saved as the base file."""

import pytest

from agentsd import AgentProcess, ProcessConfig
from agentsd.errors import ConfigError


async def test_the_saved_file_means_what_the_program_gave(agents):
    model = {"name": "echo", "headers": {"no": "007"}, "options": {"a": [1e-07, None, "~", {"<<": "x"}]}}
    config = ProcessConfig(model=model, instructions=" {x}: no \n\n", open_mode={"max_rebuilds": 0})
    async with AgentProcess("bot", config, agents):
        pass
    async with AgentProcess("bot", directory=agents) as bot:
        assert bot.config == config


async def test_a_file_that_means_the_same_keeps_its_comments(agents):
    agents.write("bot.yml", "instructions: Be terse.  # agreed with support\n")
    async with AgentProcess("bot", ProcessConfig(instructions="Be terse."), agents):
        assert "# agreed with support" in agents.read("bot.yml")
    async with AgentProcess("bot", ProcessConfig(instructions="Be kind."), agents):
        assert agents.read("bot.yml") == "model: echo\ninstructions: Be kind.\n"


async def test_a_file_that_git_may_not_have_is_copied_before_it_is_overwritten(agents):
    agents.write("bot.yaml", draft := "instructions: Be terse.\n# api_key: sk-0123456789abcdefghij\n")
    async with AgentProcess("bot", ProcessConfig(instructions="Be kind."), agents):
        assert [copy.read_text() for copy in agents.path.glob(".git/agentsd/*/kept-*/*")] == [draft]


async def test_an_unfinished_edit_is_not_overwritten(agents):
    agents.write("bot.yaml", "instructions: [half\n")
    with pytest.raises(ConfigError, match=r"bot\.yaml:1"):
        await AgentProcess("bot", ProcessConfig(), agents).start()
    assert agents.read("bot.yaml") == "instructions: [half\n"


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"model": {"name": "echo", "api_key": "k" * 16}}, "looks like a secret"), ({"instructions": "a" * 999}, "limit")],
)
async def test_a_refused_configuration_is_not_written(agents, given, cause):
    with pytest.raises(ConfigError, match=cause):
        await AgentProcess("bot", ProcessConfig(**given), agents, max_file_bytes=500).start()
    assert not (agents / "bot.yaml").exists()
