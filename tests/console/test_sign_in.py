"""Signing in with a company's account at a real OIDC provider, and the end of a session."""

import contextlib
import sqlite3

import httpx2
import pytest
from playwright.sync_api import expect

from agentsd.errors import InvalidInput
from agentsd.settings import Settings
from cluster.nodes import Cluster
from support.browser import button, overflow, visit
from support.directory import OPEN, modify
from support.forge import Forge
from support.oidc import CLIENT_SECRET, Company, account
from support.waiting import wait_for

COMPANY_BUTTON = "Sign in with your company account"
ANN, BOB = "ann@example.com (sso)", "bob@example.com (sso)"
ACCOUNTS = {
    "ann": account("ann@example.com", "writers", "leads", "staff", "unlisted"),
    "bob": account("bob@example.com", "bosses"),
    "cay": account("cay@example.com", "unlisted"),
}
BEHIND_A_PROXY = "https://tools.example/agents/"  # It is never called.


@pytest.fixture
def company():
    with contextlib.closing(Company()) as company:
        company.env["AGENTSD_OIDC_ROLES"] += ", bosses=admin"
        company.set(accounts=ACCOUNTS, redirectUris=[BEHIND_A_PROXY])
        yield company


@pytest.fixture
def running(agents, daemon, company):
    agents.write("bot.yaml", OPEN + "tool_rules: {modify_instructions: {approval: true}}\n")
    running = daemon(env=company.env)
    company.set(redirectUris=[f"{running.url}/", BEHIND_A_PROXY])
    return running


def go_to_company(page):
    expect(button(page, COMPANY_BUTTON)).to_be_focused()
    page.keyboard.press("Enter")


def sign_in_as(page, name):
    """With the keyboard alone."""
    go_to_company(page)
    expect(page.get_by_label("Account")).to_be_focused()
    page.keyboard.type(f"{name}\n")


def sign_ins(running):
    return [each for each in running.get("/api/events", limit=1000) if each["kind"] == "sign_in"]


def code_for(name, node, begun=None):
    """What a browser brings back from the provider."""
    begun = begun or node.http.post("/console/sign_in/begin", json={"console_url": BEHIND_A_PROXY}).json()
    with httpx2.Client(trust_env=False) as browser:
        url = httpx2.URL(begun["url"])
        while url.host == "localhost":
            asked = url.copy_add_param("account", name) if url.path.startswith("/interaction/") else url
            url = url.join(browser.get(asked).headers["location"])
    return {"console_url": BEHIND_A_PROXY, "attempt": begun["attempt"], **{k: url.params[k] for k in ("state", "code")}}


def finish(node, brought):
    return node.http.post("/console/sign_in/finish", json=brought)


def bearer(answer):
    return {"Authorization": f"Bearer {answer.raise_for_status().json()['token']}"}


def test_groups_are_given_roles():
    pairs = (("Help desk", "editor"), ("Help desk", "approver"))
    for text in ("Help desk=editor, Help desk = approver,", '{"Help desk": ["editor", "approver"]}'):
        assert Settings.load(oidc_roles=text).oidc_roles == pairs
    for given, message in (
        ({"oidc_roles": "leads=chat"}, "'chat' is no role"),
        ({"oidc_roles": "admin"}, "write GROUP=ROLE"),
        ({"oidc_issuer": "http://sso.example"}, "must be an https:// URL"),
        ({"oidc_issuer": "https://sso.example", "oidc_roles": "a=admin"}, "also needs AGENTSD_OIDC_CLIENT_ID and"),
    ):
        with pytest.raises(InvalidInput, match=message):
            Settings.load(**given).require_whole_sign_in()


@pytest.mark.slow
def test_a_person_signs_in_decides_under_her_name_and_signs_out(running, page):
    running.say("bot", modify("New."))
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(f"{running.url}/#/waiting")
    sign_in_as(page, "ann")
    expect(page.locator("#who")).to_contain_text(f"{ANN} (approver and editor)")
    assert page.url == f"{running.url}/#/waiting" and overflow(page) == 0
    button(page.locator(".held-call"), "Approve").click()
    button(page.get_by_role("dialog"), "Approve").click()
    expect(page.locator(".rows > li")).to_contain_text(f"Approved by {ANN}")
    assert [each["data"] for each in sign_ins(running)] == [
        {"by": ANN, "method": "oidc", "roles": ["approver", "editor"]}
    ]

    her = {"Authorization": "Bearer " + page.evaluate("localStorage['agentsd-pass']")}
    assert running.http.get("/api/tokens", headers=her).status_code == 403
    assert running.http.post("/api/session", headers=her).status_code == 401
    button(page, "Sign out").click()
    wait_for(lambda: running.http.get("/api/me", headers=her).status_code == 401)
    sign_in_as(page, "bob")  # The provider asks again, though it still has her session.
    expect(page.locator("#who")).to_contain_text(f"{BOB} (admin)")


@pytest.mark.slow
def test_an_editor_who_is_an_approver_too_needs_someone_else_and_is_the_commits_author(agents, running):
    ann, bob = (bearer(finish(running, code_for(name, running))) for name in ("ann", "bob"))
    draft = {"instructions": "Be kind.", "reason": "It was curt."}
    made = running.http.post("/api/agents/bot/proposals", json=draft, headers=ann).raise_for_status().json()
    approval = f"/api/proposals/{made['proposal']}/approve"
    assert "someone else" in running.http.post(approval, json={"by": BOB}, headers=ann).text
    running.http.post(approval, headers=bob).raise_for_status()
    assert agents.git("log", "-1", "--format=%an <%ae>").strip() == f"{ANN} <ann@example.com>"


@pytest.mark.slow
def test_a_wrong_state_a_wrong_audience_and_no_group_are_refused(running, company, page):
    def is_refused(words):
        expect(page.get_by_role("alert")).to_contain_text(words)
        assert page.evaluate("localStorage['agentsd-pass']") is None and "state" not in page.url
        record = sign_ins(running)[-1]
        assert record["data"]["refused"] and words in record["message"]

    page.goto(running.url)
    go_to_company(page)
    expect(page.get_by_label("Account")).to_be_visible()
    of_another_tab = code_for("bob", running)
    page.goto(f"{running.url}/?code={of_another_tab['code']}&state={of_another_tab['state']}")
    is_refused("was not begun in this tab")
    sign_in_as(page, "stranger")
    is_refused("declined: access_denied")
    company.set(audience="another-client")
    sign_in_as(page, "cay")
    is_refused("'aud'")
    company.set(audience=None)
    sign_in_as(page, "cay")
    is_refused("is in no group")
    assert sign_ins(running)[-1]["data"]["by"].startswith("cay@example.com (sso ")

    for _ in range(3):
        assert finish(running, of_another_tab | {"attempt": ""}).status_code == 403
    assert len(sign_ins(running)) == 4  # Strangers can't fill the journal.


@pytest.mark.slow
def test_whoever_signs_in_again_finds_her_page_and_her_draft_and_nobody_else_does(agents, running, page):
    place, box = "agents/bot/conversations/default", page.get_by_label("Message", exact=True)
    [database] = agents.path.glob(".git/agentsd/*/state.db")

    def expire():
        with contextlib.closing(sqlite3.connect(database, timeout=60)) as other, other:
            other.execute("UPDATE sessions SET expires = expires - 12 * 3600")
        expect(page.get_by_role("alert")).to_contain_text("Your session has ended")

    running.say("bot", "Hello")
    page.goto(running.url)
    sign_in_as(page, "bob")
    expect(page.locator(".fleet")).to_be_visible()
    visit(page, place, ".composer")
    box.fill("Half a thought")
    expire()

    token = running.http.post("/api/tokens", json={"name": "bob@example.com", "role": "admin"}).json()["token"]
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(box).to_have_value("")
    box.fill("Another's thought")
    running.http.delete("/api/tokens/bob@example.com").raise_for_status()
    expect(page.get_by_role("alert")).to_contain_text("The token that you signed in with has been revoked")

    go_to_company(page)  # The provider still knows him.
    expect(box).to_have_value("Half a thought")
    expire()
    page.goto(running.command("console", check=True).stdout.strip())
    expect(box).to_have_value("")
    assert page.url == f"{running.url}/#/{place}"
    assert [each["data"]["method"] for each in sign_ins(running)] == ["oidc", "token", "oidc", "link"]


@pytest.mark.slow
def test_a_name_lasts_and_is_nobody_elses_and_a_restart_loses_no_sign_in(running, company):
    def name_of(subject):
        return running.http.get("/api/me", headers=bearer(finish(running, code_for(subject, running)))).json()["name"]

    claims_it = account("ann@example.com", "leads", verified=False)
    company.set(accounts=ACCOUNTS | {"claims-it": claims_it})
    unverified = name_of("claims-it")
    assert name_of("ann") == ANN
    company.set(accounts=ACCOUNTS | {"ann": account("new@example.com", "leads"), "heir": ACCOUNTS["ann"]})
    assert name_of("ann") == ANN and len({ANN, unverified, name_of("heir")}) == 3
    assert running.http.post("/api/tokens", json={"name": ANN, "role": "admin"}).status_code == 400

    ann, bob = (bearer(finish(running, code_for(name, running))) for name in ("ann", "bob"))
    under_way = code_for("ann", running)
    running.stop()
    running.env["AGENTSD_OIDC_ROLES"] = "leads=viewer"
    running.start()
    assert running.http.get("/api/me", headers=ann).json()["roles"] == ["viewer"]
    assert running.http.get("/api/me", headers=bob).status_code == 401
    assert [finish(running, under_way).status_code for _ in range(2)] == [200, 403]

    running.http.post("/api/tokens", json={"name": CLIENT_SECRET, "role": "viewer"}).raise_for_status()
    assert CLIENT_SECRET not in running.http.get("/api/events").text
    unanswered = code_for("ann", running)
    company.close()
    assert "does not answer" in finish(running, unanswered).text


@pytest.mark.slow
def test_one_node_begins_a_sign_in_and_another_finishes_and_ends_it(postgres, provider, company, tmp_path):
    with contextlib.closing(Cluster(postgres, Forge(tmp_path), provider, tmp_path)) as cluster:
        for node in cluster.nodes:
            node.env |= company.env
        first, second = cluster.start({"bot.yaml": cluster.base()}, cluster.nodes[:2])
        ann = bearer(finish(second, code_for("ann", first)))
        assert first.http.get("/api/me", headers=ann).json()["name"] == ANN
        assert second.http.post("/api/sign_out", headers=ann).json() == {"ended": True}
        assert first.http.get("/api/me", headers=ann).status_code == 401
