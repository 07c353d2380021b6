"""A session lasts while a real OIDC provider vouches for its holder, and no longer."""

import contextlib
import sqlite3
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from cluster.nodes import Cluster, side_by_side
from console.test_sign_in import ACCOUNTS, ANN, BOB, bearer, code_for, company, finish, running, sign_in_as, sign_ins
from support.browser import visit
from support.daemon import Daemon, agentsd
from support.forge import Forge
from support.oidc import account
from support.provider import Answer
from support.waiting import wait_for

__all__ = ["company", "running"]
pytestmark = pytest.mark.slow
EARLIER = "UPDATE sessions SET asked = asked - {0}, confirmed = confirmed - {0}, unanswered = unanswered - {0}"
WITHOUT_BOB = {name: each for name, each in ACCOUNTS.items() if name != "bob"}
IDLE = "SELECT count(*) = 0 FROM sessions WHERE asked > confirmed AND asked > unanswered"


def query(agents, statement):
    [database] = agents.path.glob(".git/agentsd/*/state.db")
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as other, other:
        return other.execute(statement).fetchall()


@pytest.fixture
def after(agents):
    """`after(minutes=5)` ages all sessions, at a moment when the provider is not being asked."""

    def after(minutes):
        wait_for(lambda: query(agents, f"{EARLIER.format(60 * minutes)} WHERE ({IDLE}) RETURNING 1"))

    return after


def signed_in(node, *names):
    def sign_in(name):
        answer = finish(node, code_for(name, node))
        return finish(node, code_for(name, node, answer.json())) if "url" in answer.json() else answer

    return [bearer(sign_in(name)) for name in names]


def standing(node, who):
    """Her roles, or the status of the refusal."""
    answer = node.http.get("/api/me", headers=who)
    return answer.json()["roles"] if answer.is_success else answer.status_code


@pytest.mark.parametrize(
    "kind", [{}, {"groupsInIdToken": True}, {"refreshTokens": "never"}], ids=["userinfo", "id token", "no refresh"]
)
def test_roles_follow_the_provider(running, company, after, kind):
    company.set(**kind)
    ann, bob = signed_in(running, "ann", "bob")
    for _ in range(2):
        after(minutes=5)
        assert (standing(running, ann), standing(running, bob)) == (["approver", "editor"], ["admin"])
    company.set(accounts=WITHOUT_BOB | {"ann": account("ann@example.com", "writers")})
    after(minutes=5)
    assert (standing(running, ann), standing(running, bob)) == (["editor"], 401)
    company.set(accounts=ACCOUNTS | {"ann": account("ann@example.com")})
    after(minutes=2)
    wait_for(lambda: standing(running, ann) == 401)
    assert standing(running, bob) == 401
    wait_for(lambda: len(sign_ins(running)) == 5)
    changes = [(each["data"]["by"], each["data"]["roles"]) for each in sign_ins(running)[2:]]
    assert changes == [(ANN, ["editor"]), (BOB, []), (ANN, [])]


def test_an_outage_is_bridged_for_a_while_and_ends_no_session(running, company, after):
    ann, bob = signed_in(running, "ann", "bob")
    company.set(down=["/me"])  # The refresh token is replaced, and then userinfo fails.
    after(minutes=5)
    assert standing(running, ann) == ["approver", "editor"]
    company.set(down=["/token", "/me"], accounts=WITHOUT_BOB)
    after(minutes=6)
    assert (standing(running, ann), standing(running, bob)) == (["approver", "editor"], ["admin"])
    after(minutes=5)
    assert (standing(running, ann), standing(running, bob)) == (503, 503)
    assert "sign-in provider does not answer" in running.http.get("/api/agents", headers=ann).text
    assert running.http.get("/console/sign_in", headers=ann).is_success and running.get("/api/agents")
    company.set(down=[])
    after(minutes=1)
    assert (standing(running, ann), standing(running, bob)) == (["approver", "editor"], 401)


@pytest.mark.parametrize("loses", ["account", "role", "named token"])
def test_an_open_stream_ends(agents, daemon, company, provider, after, loses):
    agents.write("bot.yaml", provider.model())
    running = daemon(env=company.env)
    [bob] = signed_in(running, "bob")
    if loses == "named token":
        bob = bearer(running.http.post("/api/tokens", json={"name": "bob", "role": "admin"}))
    provider.script.append(Answer("Not for him.", wait=(held := threading.Event())))
    body = {"model": "bot", "messages": [{"role": "user", "content": "Hello"}], "stream": True}
    with running.http.stream("POST", "/v1/chat/completions", json=body, headers=bob) as stream:
        if loses == "named token":
            running.http.delete("/api/tokens/bob").raise_for_status()
        company.set(accounts=WITHOUT_BOB | ({"bob": account("bob@example.com", "staff")} if loses == "role" else {}))
        after(minutes=2)
        last = [line for line in stream.iter_lines() if line][-1]
    held.set()
    assert ('"forbidden"' if loses == "role" else '"unauthorized"') in last
    assert "Traceback" not in running.output and "ASGI" not in running.output


def test_she_keeps_her_page_and_her_draft_until_she_is_removed(agents, running, company, page, after):
    company.set(refreshTokens="with consent")
    running.say("bot", "Hello")
    page.goto(f"{running.url}/#/waiting")
    sign_in_as(page, "bob")
    expect(page.locator("#who")).to_contain_text(BOB)
    assert page.url == f"{running.url}/#/waiting" and len(sign_ins(running)) == 1
    visit(page, "agents/bot/conversations/default", ".composer")
    box = page.get_by_label("Message", exact=True)
    box.fill("Half a thought")
    after(minutes=5)
    wait_for(lambda: len(company.set()["refresh_token"]) == 2)

    company.set(down=["/token"])
    after(minutes=16)
    expect(page.locator("body")).to_contain_text("sign-in provider does not answer")
    company.set(down=[])
    after(minutes=1)
    expect(page.locator("body")).not_to_contain_text("sign-in provider does not answer")
    expect(box).to_have_value("Half a thought")

    company.set(accounts=WITHOUT_BOB)
    after(minutes=2)
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")


def test_a_backup_has_names_and_no_session_and_nothing_has_the_providers_tokens(
    agents, running, company, daemon, after, tmp_path
):
    [ann] = signed_in(running, "ann")
    after(minutes=5)
    assert standing(running, ann) == ["approver", "editor"]
    running.command("backup", backup := tmp_path / "backup.tar.gz", check=True)
    with tarfile.open(backup) as archive:
        copy = archive.extractfile("state.db").read()
    [(sealed,)] = query(agents, "SELECT sealed FROM sessions")
    assert sealed.encode() not in copy
    files = [file.read_bytes() for file in agents.path.glob(".git/agentsd/*/state.db*")]
    everything = b"".join([copy, *files, running.output.encode(), running.http.get("/api/events").content])
    given = [token for tokens in company.set().values() for token in tokens]
    assert len(given) == 6 and not any(token.encode() in everything for token in given)

    agentsd("restore", backup, "--dir", tmp_path / "restored", check=True)
    restored = daemon(directory=tmp_path / "restored", env=company.env)
    assert standing(restored, ann) == 401
    company.set(accounts={"ann": account("new@example.com", "leads")})
    assert restored.http.get("/api/me", headers=signed_in(restored, "ann")[0]).json()["name"] == ANN


def test_sessions_move_to_a_cluster_whose_nodes_ask_once_and_all_obey(postgres, provider, company, tmp_path):
    forge = Forge(tmp_path)
    with contextlib.closing(Cluster(postgres, forge, provider, tmp_path)) as cluster:
        forge.push({"bot.yaml": cluster.base()})
        with contextlib.closing(Daemon(tmp_path / "old", "--follow", forge.url, env=company.env)) as alone:
            ann, bob = signed_in(alone.start(), "ann", "bob")
            alone.stop()
            alone.command("migrate", "--to", cluster.url, check=True)
        first, second = nodes = cluster.start({}, cluster.nodes[:2], **company.env)

        for count in (3, 4):
            cluster.query(EARLIER.format(300) + " RETURNING 1")
            assert side_by_side(lambda node: standing(node, bob), nodes * 4) == [["admin"]] * 8
            assert len(company.set()["refresh_token"]) == count

        with ThreadPoolExecutor() as pool:
            never = {"after": 0, "kind": "erased", "wait": 50}
            waiting = pool.submit(second.http.get, "/api/events", params=never, headers=bob)
            assert standing(second, bob) == ["admin"]
            company.set(accounts=WITHOUT_BOB)
            cluster.query(EARLIER.format(300) + " RETURNING 1")
            assert standing(first, bob) == waiting.result().status_code == standing(second, bob) == 401
        assert second.http.get("/api/me", headers=ann).json()["name"] == ANN
