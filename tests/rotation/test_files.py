"""How `${file:PATH}` and `.env` are read, and what a bad one does."""

import os
import threading

import pytest

from agentsd.config.variables import Setting
from agentsd.errors import FieldError
from agentsd.history.sources.variable_files import FileEnvironment
from agentsd.settings import Settings
from rotation.kit import NEW, OLD, QUICK, key_in_use, listen
from support.directory import OPEN, call
from support.waiting import until

SPOILERS = {
    "is empty": lambda file: file.write_text(" \n"),
    "is missing": lambda file: file.unlink(),
    "is not a regular file": lambda file: (file.unlink(), os.mkfifo(file)),
    "is not UTF-8 text": lambda file: file.write_bytes(b"LOGIN=\xff\xfe\xfd"),
    "is larger than": lambda file: file.write_text("x" * 2**21),
    "can't be read": lambda file: (file.unlink(), file.symlink_to(file.name)),
}


@pytest.fixture
def reading(agents):
    """`reading(text)` gives an environment that has met `text` in a credential field."""

    def reading(text, settle_seconds=0.001):
        environment = FileEnvironment(Settings(dir=agents.path, settle_seconds=settle_seconds))
        environment.learn([Setting((), text, credential=True)])
        return environment

    return reading


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["", "\n", "\r\n", " \n\n"])
def test_a_file_gives_the_same_secret_however_it_was_saved(reading, tmp_path, encoding, end):
    (tmp_path / "my login").write_bytes(f"{OLD}{end}".encode(encoding))
    text = f"${{file:{tmp_path}/my login}}"
    assert (reading(text).expand(text), reading(text).scrub(OLD)) == (OLD, "[secret]")


@pytest.mark.parametrize("why", SPOILERS)
def test_a_bad_file_changes_nothing_and_is_named(reading, login, why):
    environment, file = reading(login.reference), login.file.resolve()
    SPOILERS[why](file)
    environment.refresh()
    [error] = environment.errors.values()
    assert environment.expand(login.reference) == OLD and f"{login.file} {why}" in error
    file.unlink(missing_ok=True)
    login.set(NEW)
    environment.refresh()
    assert (environment.expand(login.reference), environment.errors) == (NEW, {})
    assert environment.scrub(f"{OLD} {NEW}") == "[secret] [secret]"


@pytest.mark.parametrize(
    ("text", "values", "named"),
    [
        ("A=new\n", "new unset", []),
        ("A=a", "a unset", []),
        ("# A=a\n# B=b\n", "unset unset", []),
        ("A=new\nB=\n", "new b", ["B"]),
        ("A=new\nB='cut", "new b", ["B"]),
        ("A=ne", "a b", ["A", "B"]),
        ("A=new\nB=${A}er", "new newer", []),
    ],
)
def test_a_deleted_variable_goes_and_one_that_is_blank_or_cut_off_stays(reading, agents, text, values, named):
    agents.write(".env", "A=a\nB=b\n")
    environment = reading("")
    agents.write(".env", text)
    environment.refresh()
    assert (environment.expand("${A:-unset} ${B:-unset}"), sorted(environment.errors)) == (values, named)


def test_a_setting_that_a_flag_overrides_needs_no_restart(agents):
    environment = FileEnvironment(Settings.load(dir=agents.path, port=1, settle_seconds=0.001))
    agents.write(".env", "AGENTSD_PORT=2\nAGENTSD_MAX_IMAGES=4\n")
    environment.refresh()
    assert environment.changed_settings == ["AGENTSD_MAX_IMAGES"]


def test_a_key_that_is_still_being_written_is_not_taken(reading, tmp_path):
    (file := tmp_path / "login").write_text(OLD)
    environment = reading(text := f"${{file:{file}}}", settle_seconds=0.03)
    file.write_text(NEW[:10])
    threading.Timer(0.01, file.write_text, [NEW]).start()
    environment.refresh()
    assert environment.recent_expansions(text) == {OLD, NEW}


def test_a_file_may_have_a_default_and_be_a_urls_password(reading, tmp_path):
    environment = reading(text := f"${{file:{tmp_path}/none:-spare}}")
    assert (environment.expand(text), environment.errors) == ("spare", {})
    (tmp_path / "login").write_text(OLD)
    url = Setting((), f"https://me:${{file:{tmp_path}/login}}@example.com/mcp")
    url.check()
    environment.learn([url])
    assert environment.scrub(environment.expand(url.text)) == "https://me:[secret]@example.com/mcp"


def test_a_file_that_could_go_into_git_is_refused(reading, agents, tmp_path):
    with pytest.raises(FieldError, match="absolute"):
        Setting(("api_key",), "${file:keys/login}").check()
    (tmp_path / "outside").write_text(OLD)
    (tmp_path / "way-in").symlink_to(agents.write("inside", OLD))
    (agents / "way-out").symlink_to(tmp_path / "outside")
    for file in (agents / "inside", agents / "way-out", tmp_path / "way-in"):
        setting = Setting((), f"${{file:{file}}}")
        assert "lies in the agents directory" in reading(setting.text).missing(setting)[0]


def test_a_file_in_a_followed_folder_is_refused(agents, tmp_path):
    environment = FileEnvironment(Settings(dir=tmp_path / "clone", follow=str(agents.path)))
    environment.learn([setting := Setting((), f"${{file:{agents.write('login', OLD)}}}")])
    assert "go into git" in environment.missing(setting)[0]


def test_check_only_warns_of_a_missing_file(agents, cli, tmp_path):
    server = f"mcp_servers: {{own: {{command: own, env: {{KEY: '${{file:{tmp_path}/none}}'}}}}}}"
    agents.write("bot.yaml", f"model: echo\n{server}")
    done = cli("check", "--dir", agents.path)
    assert not done.code and f"the file {tmp_path}/none is missing" in done.out + done.err
    assert "as it is written" not in done.out + done.err


async def test_the_status_and_the_journal_name_a_bad_file(agents, start, provider, login):
    agents.write("bot.yaml", provider.model(api_key=login.reference))
    runtime = await start(**QUICK)
    bot, events = runtime["bot"], listen(runtime)
    login.file.write_text("")
    [event] = await until(lambda: events)
    assert event.kind == "rotation_failed" and f"{login.file} is empty" in bot.status()["rotation_errors"][0]
    assert await key_in_use(bot, provider) == OLD
    login.set(OLD)
    await until(lambda: not bot.status()["rotation_errors"])


@pytest.mark.slow
async def test_an_agent_cannot_have_a_file_or_a_variable_expanded(agents, start, web, login):
    secret = f"secrets: {{login: {{value: '{login.reference}', tools: []}}}}\n"
    agents.write("bot.yaml", secret + OPEN + f"  allow_mcp_connect: true\n  allowed_mcp_urls: ['{web.url}']\n")
    bot = (await start(**QUICK))["bot"]
    for name, url in (("plain", f"{web.url}/mcp"), ("sly", f"{web.url}/{login.reference}")):
        await bot.send(call("connect_mcp_server", server_name=name, url=url))
    assert "/mcp" in web.paths() and OLD not in str(web.paths())
