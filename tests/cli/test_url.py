"""`--url` and `AGENTSD_URL`: every command, from an empty folder, against a real daemon."""

import http.client
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import typer.main

from agentsd.cli.main import make_app
from support.crowd import file
from support.daemon import CHAT_TOKEN, TOKEN
from support.directory import OPEN, call, modify
from support.waiting import wait_for

LOCAL = {"init", "demo", "run", "schema", "check", "plan", "backup", "restore", "migrate", "checks add"}
FILES = {
    "bot.yaml": OPEN + "  allow_memory_management: true\nchecks: {polite: {say: hi, expect: {not_contains: RUDE}}}\n",
    "guarded.yaml": OPEN + "  require_approval: true\n",
    "shop.yaml": "tools: {refund: {code: 'def run(n: int): return n'}}\ntool_rules: {refund: {approval: true}}\n",
    "tried.yaml": file("Good."),
    "My-Bot.yaml": "",
}


def every_command(group=None, *words):
    """Each command that can be run, with its parameters' flags."""
    for name, command in (group or typer.main.get_command(make_app())).commands.items():
        if not hasattr(command, "commands") or command.invoke_without_command:
            yield " ".join((*words, name)), {flag for each in command.params for flag in each.opts}
        if hasattr(command, "commands"):
            yield from every_command(command, *words, name)


def test_each_command_takes_a_url_or_is_known_to_be_local():
    assert {name for name, flags in every_command() if "--url" not in flags} == LOCAL


@pytest.fixture
def remote(agents, daemon, tmp_path, monkeypatch):
    """A daemon, which the commands know only by `AGENTSD_URL`. They run in an empty folder."""
    for name, text in FILES.items():
        agents.write(name, text)
    running = daemon()
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.setenv("AGENTSD_URL", running.url)
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    return running


@pytest.mark.slow
def test_every_command_from_an_empty_folder(remote, agents, cli):
    tried = set()

    def run(command, *arguments, code=0):
        tried.add(command)
        done = cli(*command.split(), *arguments)
        assert done.code == code, (command, done.err)
        return done

    def as_in_the_directory(command, *arguments):
        here = remote.command(*command.split(), *arguments, cwd=agents.path.parent, cold=False)
        assert here.returncode == 0, here.stderr
        assert run(command, *arguments).out == here.stdout and here.stdout

    remote.env["AGENTSD_URL"] = ""
    odd = "a/../b ü"
    reply = run("chat", "bot", "Hello there", "-c", odd, "--user", "ann", "--json").json()
    run("chat", "bot", modify("Be kind."))
    run("chat", "bot", call("store_memory", content="Disks are full"))
    draft = run("propose", "shop", "--instructions", "Be fair.", "--reason", "It had none.", "--json").json()[
        "proposal"
    ]
    assert "Be fair." in run("chat", "shop", "Hi", "--proposal", draft).out
    run("reject", draft)
    assert "rated a reply" in run("feedback", reply["id"], 1).out
    for command, *arguments in [
        ("status",),
        ("log",),
        ("log", "bot", "--json"),
        *((name, "bot") for name in ("show", "diff", "blame", "stats", "memory", "events")),
        ("conversations list", "--json"),
        ("conversations search", "hello", "--json"),
        ("conversations show", "bot", odd),
        ("conversations export",),
        ("conversations export", "bot", odd),
        ("users export", "ann"),
    ]:
        as_in_the_directory(command, *arguments)
    assert "My-Bot.yaml: ignored" in run("status").out
    assert run("console").out.startswith(f"{remote.url}/#code=")
    assert "is serving" in run("wait", agents.head()).out

    tested = run("test")
    assert "1 passed" in tested.out and "files of the daemon" in tested.err
    assert "replayed, at" in run("replay", "bot", odd).out
    assert "passes at" in run("bisect", "bot", "polite").out
    assert "eval" in run("improve", "bot", code=1).err

    assert "would" in run("promote", "bot", "--dry-run").out
    run("promote", "bot")
    assert "Be kind." in agents.read("bot.yaml")
    run("chat", "bot", modify("Be brief."))
    assert run("rollback", "bot", "--json").json()["changed"]
    for verb, text in (("reject", "One."), ("approve", "Two.")):
        run("chat", "guarded", modify(text))
        run(verb, wait_for(lambda: run("proposals", "guarded", "--json").json())[0]["id"])
    assert run("show", "guarded", "--json").json()["instructions"] == "Two."
    for verb in ("abort", "finish"):
        agents.write("tried.yaml", file(f"To {verb}."))
        wait_for(lambda: run("rollout status", "tried", "--json").json())
        run(f"rollout {verb}", "tried")
    for verb in ("approve", "reject"):
        run("chat", "shop", call("refund", n=1), "-c", verb)
        [waiting] = run("calls", "--json").json()
        run(f"calls {verb}", waiting["id"])
    assert "No call waits" in run("calls list").out

    run("handoffs take", "bot", odd, "--as", "Maria")
    assert "with Maria" in run("handoffs").out
    run("handoffs reply", "bot", odd, "Hello")
    run("handoffs back", "bot", odd)
    run("suspend", "bot")
    run("resume", "bot")
    run("tokens create", "ci", "--role", "viewer")
    assert "viewer" in run("tokens list").out
    run("tokens revoke", "ci")
    run("memory", "bot", "--forget", 1)
    run("conversations delete", "bot", odd)
    run("users delete", "ann")
    run("rename", "bot", "aide")
    assert remote.command("backup", agents.path.parent / "all.tar.gz").returncode == 0
    assert tried == {name for name, _ in every_command()} - LOCAL
    assert not [*Path().iterdir()]

    audit = run("events", "--since", "1h", "--kind", "audit", "--json").json()
    by_a_person = {each["kind"] for each in audit if each["data"].get("by", "").endswith("the command line")}
    assert by_a_person == {
        *("promote", "rollback", "rename", "record", "rollout_aborted", "rollout_finished", "suspended", "resumed"),
        *("proposal_approved", "proposal_rejected", "call_approved", "call_rejected", "taken_over", "handed_back"),
        *("proposed", "token", "exported", "backup", "deleted", "memory_deleted", "erased"),
    }
    assert len([each for each in audit if each["kind"] == "exported"]) == 6 and '"ann"' not in json.dumps(audit)
    assert "revoked the token ci (by " in run("events", "--kind", "token").out
    assert run("events", "--until", "yesterday", "--json").json() == []


@pytest.mark.slow
def test_each_role_does_what_it_may_and_is_told_what_it_lacks(remote, cli, monkeypatch):
    def become(name, role, *flags):
        monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
        monkeypatch.setenv("AGENTSD_TOKEN", cli("tokens", "create", name, "--role", role, *flags).out.split()[-1])

    monkeypatch.setenv("AGENTSD_TOKEN", CHAT_TOKEN)
    assert "Be terse." in cli("chat", "bot", "Hello").out and cli("chat", "shop", "Hello").code == 0
    assert "the chat token opens only /v1" in cli("status").err
    become("vera", "viewer", "--agents", "bot")
    shown = cli("status")
    assert shown.code == 0 and "bot: Everyone gets" in shown.out and "shop" not in shown.out
    assert "viewer can't do this; it takes the role admin" in cli("rollback", "bot").err
    assert "not for the agent 'shop'" in cli("conversations", "export", "shop").err
    assert "name one" in cli("conversations", "search", "hello").err
    assert {each["agent"] for each in cli("conversations", "list", "--json").json()} == {"bot"}
    assert {json.loads(line)["agent"] for line in cli("conversations", "export").out.splitlines()} == {"bot"}
    assert [each["data"]["by"] for each in cli("events", "--kind", "exported", "--json").json()] == ["vera"]
    assert cli("console").out == f"{remote.url}/\n"


@pytest.fixture
def proxy(remote):
    """A reverse proxy that has the daemon under `/agents`, and keeps the tokens that it sees.

    It decodes a path's slashes and merges them, as nginx does.
    """

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            server.seen.append(self.headers["Authorization"])
            if not self.path.startswith("/agents/"):
                return self.send_error(404)
            upstream = http.client.HTTPConnection(urlsplit(remote.url).netloc)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path, mark, query = self.path.removeprefix("/agents").partition("?")
            upstream.request(self.command, re.sub("(/|%2F)+", "/", path) + mark + query, body, dict(self.headers))
            answer = upstream.getresponse()
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.getheader("Content-Type"))
            self.end_headers()
            self.wfile.write(answer.read())
            return upstream.close()

        do_GET = do_POST = do_DELETE = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_prefix_a_mistyped_url_and_a_daemon_that_is_away(remote, proxy, cli, monkeypatch):
    assert "Be terse." in cli("chat", "bot", "Hello", "--url", f"{proxy.url}/agents/").out
    assert "no agent 'nobody'" in cli("status", "nobody", "--url", f"{proxy.url}/agents").err
    assert "answered 404 Not Found, and not as agentsd does" in cli("status", "--url", proxy.url).err
    for path in ("/v1", "/api", "/agents"):
        assert "agentsd has no API under" in cli("status", "--url", remote.url + path).err
    for wrong in ("", remote.url.removeprefix("http://"), f"{remote.url}/#code=hunter2", "http://a..b", "http://[x"):
        done = cli("status", "--url", wrong)
        assert done.code == 1 and "--url takes" in done.err and "hunter2" not in done.err
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert f"can't reach the daemon at {away}" in cli("calls", "--url", away, "list").err
    monkeypatch.setenv("AGENTSD_TOKEN", "another")
    assert "refused the token" in cli("status").err


@pytest.mark.slow
def test_a_proxy_does_not_turn_one_users_id_into_anothers(remote, proxy, cli, monkeypatch):
    monkeypatch.setenv("AGENTSD_URL", f"{proxy.url}/agents")
    for number, user in enumerate(("sso://ann", "sso:/ann")):
        cli("chat", "bot", "Hello", "--user", user, "-c", f"c-{number}")
    assert json.loads(cli("users", "export", "sso://ann").out)["user"] == "sso://ann"
    cli("users", "delete", "sso://ann")
    assert [cli("conversations", "show", "bot", each).code for each in ("c-0", "c-1")] == [1, 0]


@pytest.mark.slow
def test_a_url_never_falls_back_on_the_directory_or_its_token(remote, proxy, agents, cli, monkeypatch):
    monkeypatch.chdir(agents.path.parent)
    monkeypatch.setenv("AGENTSD_URL", f"{proxy.url}/agents")
    monkeypatch.delenv("AGENTSD_TOKEN")
    agents.write(".git/agentsd/root/token", TOKEN)
    assert "needs a token" in cli("status").err
    agents.write(".env", f"AGENTSD_TOKEN={TOKEN}\n")
    assert "is for the daemon here" in cli("status").err and not proxy.seen

    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    assert "--dir is for a directory" in cli("rollback", "bot", "--dir", agents.path).err
    assert "--env is for a directory" in cli("show", "bot", "--env", "staging").err
    some_file = agents / "bot.yaml"
    for command in (["backup"], ["restore", some_file], ["migrate", "--to", "x"], ["checks", "add", "bot", "default"]):
        assert "can't use the daemon that AGENTSD_URL names" in cli(*command).err
    for command in ("check", "plan"):
        assert "does not ask the daemon" in cli(command).err
    assert not proxy.seen

    monkeypatch.delenv("AGENTSD_URL")
    Path(".env").write_text(f"AGENTSD_URL={proxy.url}\n")
    assert "not as agentsd does" in cli("status").err
    monkeypatch.setenv("AGENTSD_URL", "")
    assert cli("status").code == 0
