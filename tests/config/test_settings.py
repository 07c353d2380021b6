"""Settings from arguments, variables and `.env` files."""

from pathlib import Path

import pytest

from agentsd.errors import InvalidInput
from agentsd.settings import Settings


def test_arguments_beat_variables_which_beat_the_env_files(agents, monkeypatch):
    agents.write(".env", "AGENTSD_PORT=1\nAGENTSD_MAX_NESTING=11\nAGENTSD_MAX_MODEL_CALLS=1\nAGENTSD_TOOL_TIMEOUT=1\n")
    Path(".env").write_text("AGENTSD_PORT=2\nAGENTSD_MAX_NESTING=12\nAGENTSD_MAX_MODEL_CALLS=2\n")
    monkeypatch.setenv("AGENTSD_PORT", "3")
    monkeypatch.setenv("AGENTSD_MAX_NESTING", "13")
    found = Settings.load(port=4, max_nesting=None)
    assert (found.port, found.max_nesting, found.max_model_calls, found.tool_timeout) == (4, 13, 2, 1)


def test_an_env_file_is_read_as_people_write_it(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    lines = [
        "export AGENTSD_PORT = 9 # here",
        "AGENTSD_TOKEN='a b '",
        "AGENTSD_STATE_DIR=~/state",
        "AGENTSD_HOST=",
        "A=1",
    ]
    Path(".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    found = Settings.load()
    assert (found.port, found.token.get_secret_value(), found.host) == (9, "a b", "127.0.0.1")
    assert found.state_dir == tmp_path / "state"
    assert "a b" not in repr(found)


def test_a_virtual_environment_called_env_is_passed_over():
    Path(".env").mkdir()
    assert Settings.load().port == 8417


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"AGENTSD_PORT=http", "AGENTSD_PORT: .*integer"),
        (b"AGENTSD_RESCAN_SECONDS=inf", "AGENTSD_RESCAN_SECONDS: .*finite"),
        (b"AGENTSD_TOKEN=same\nAGENTSD_CHAT_TOKEN=same", "^AGENTSD_CHAT_TOKEN must differ from AGENTSD_TOKEN$"),
        ("AGENTSD_PORT=1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_setting_is_named(data, cause):
    Path(".env").write_bytes(data)
    with pytest.raises(InvalidInput, match=cause):
        Settings.load()


def test_a_misspelt_argument_is_refused():
    with pytest.raises(InvalidInput, match="did you mean 'state_dir'"):
        Settings.load(statedir="state")
