"""The console in Chromium, against the real daemon. The scenarios are long because both are slow to start."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from support.browser import HTML, button, overflow, sign_in, visit
from support.directory import OPEN, modify
from support.forge import Forge
from support.postgres import query
from support.provider import Answer


def test_an_operator_signs_in_chats_and_sees_edits_arrive(agents, provider, daemon, page):
    base = provider.model() + OPEN + "  allow_memory_management: true\n"
    agents.init().write("bot.yaml", base)
    agents.write("other.yaml", OPEN)
    agents.commit()
    agents.write("other.yaml", "nonsense: 1\n")
    invalid = agents.commit("A slip")
    agents.write("other.yaml", OPEN)
    agents.commit(f"Mend {HTML}")
    running = daemon()

    page.goto(f"{running.url}/#code=1.{'0' * 40}")
    expect(page.get_by_role("alert")).to_have_text("That link has expired.")
    sign_in(page, running)
    assert "code" not in page.url
    assert not page.context.cookies()

    page.keyboard.press("/")
    page.keyboard.type("bo")
    expect(page.get_by_role("rowheader")).to_have_text(["bot"])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Chat").press("Enter")
    expect(page.get_by_label("Message", exact=True)).to_be_focused()

    finish = threading.Event()
    provider.script.append(Answer("Noting that.", calls=[("store_memory", {"content": HTML + "x" * 200})]))
    provider.script.append(Answer(f"Noted {HTML}", wait=finish))
    page.keyboard.type(f"Keep {HTML}\n")
    try:
        expect(page.locator(".assistant .markdown")).to_have_text("Noting that.")
        expect(button(page, "Stop")).to_be_visible()
    finally:
        finish.set()
    log = page.get_by_role("log")
    expect(log.locator(".as-written, .markdown")).to_have_text([f"Keep {HTML}", "Noting that.", f"Noted {HTML}"])
    expect(page.locator(".writing")).to_have_count(0)
    arguments = log.locator(".call pre").first
    expect(arguments).to_be_hidden()
    log.get_by_text("Called store_memory").press("Enter")
    expect(arguments).to_be_visible()
    expect(arguments).to_contain_text(HTML)

    edited = base.replace("Be terse.", "Be thorough.")
    agents.write("bot.yaml", edited)
    expect(page.locator(".marker")).to_contain_text("Configuration changed")
    commit = running.status("bot")["commit"]
    page.get_by_label("Message", exact=True).fill("Again")
    button(page, "Send").click()
    expect(log.locator(".marker ~ .assistant > .markdown")).to_have_text("[Be thorough.] Again")
    expect(page.locator(".marker")).to_have_count(1)
    expect(page.locator("main img, main b")).to_have_count(0)
    log.locator(".assistant a").last.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Commit {commit[:7]}")

    visit(page, "agents/bot", ".timeline")
    newest = page.locator(".timeline > li").first
    expect(newest.locator("del, ins")).to_have_text(["terse", "thorough"])
    expect(newest.locator(".badge")).to_have_text(["a person", "serving"])
    agents.write("bot.yaml", edited + "instrutcions: oops\n")
    expect(page.locator(".trouble pre")).to_have_text(re.compile(rf"{edited.count(chr(10)) + 1}\s+instrutcions: oops"))
    expect(page.locator(".trouble")).to_contain_text(f"{commit[:7]}, still serves")

    page.set_viewport_size({"width": 360, "height": 700})
    for place, landmark in {
        "": ".fleet .trouble pre",
        "agents/bot": ".plot",
        "agents/bot/config": ".config",
        "agents/bot/tools": "h2:text('MCP servers')",
        "agents/bot/memory": "button:text('Forget')",
        "agents/bot/conversations": "button:text('New conversation')",
        "agents/bot/conversations/default": ".call",
        f"agents/other/commits/{invalid}": "strong:text('Not a valid configuration')",
        "agents/nobody": "a:text('See all agents')",
        "agents/other": ".timeline",
    }.items():
        visit(page, place, landmark)
        assert overflow(page) == 0, place
        assert page.locator("main img, main b").count() == 0, place
    expect(newest).to_contain_text(f"Mend {HTML}")

    second = page.context.new_page()
    second.goto(running.url)
    button(second, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_text("Your session has ended.")


@pytest.mark.slow
def test_each_action_shows_its_diff_and_then_acts(agents, daemon, page):
    agents.write("bot.yaml", OPEN + "  require_approval: true\n")
    running = daemon()
    sign_in(page, running)
    visit(page, "agents/bot", ".timeline")
    dialog = page.get_by_role("dialog")

    def instructions():
        return running.get("/api/agents/bot/config")["instructions"]

    def look(verb, removed, added):
        before = agents.head(), running.status("bot")["state"]
        button(page.locator("main"), verb).press("Enter")
        expect(dialog.locator(".removed")).to_contain_text(removed)
        expect(dialog.locator(".added")).to_contain_text(added)
        assert (agents.head(), running.status("bot")["state"]) == before

    def confirm(verb):
        button(dialog, verb).press("Enter")
        expect(page.locator("dialog")).to_have_count(0)

    def approve_elsewhere(text):
        running.say("bot", modify(text))
        [proposal] = running.get("/api/proposals")
        running.http.post(f"/api/proposals/{proposal['id']}/approve").raise_for_status()
        expect(page.locator(".timeline > li").first.locator(".added")).to_contain_text(text)

    running.say("bot", modify(f"Be {HTML}"))
    look("Reject", "Be terse.", HTML)
    page.keyboard.type("No markup")
    confirm("Reject")
    expect(page.locator(".proposal")).to_have_count(0)
    assert (instructions(), running.get("/api/proposals")) == ("Be terse.", [])

    running.say("bot", modify("Be kind."))
    look("Approve", "Be terse.", "Be kind.")
    confirm("Approve")
    expect(page.locator(".timeline > li.agent")).to_contain_text("approved by an operator in the console")
    assert instructions() == "Be kind."

    for verb, shown, meanwhile in (
        ("Promote", ("Be terse.", "Be kind."), "Be brief."),
        ("Roll back", ("Be brief.", "Be terse."), "Be loud."),
    ):
        look(verb, *shown)
        approve_elsewhere(meanwhile)
        head = agents.head()
        button(dialog, verb).click()
        expect(dialog.get_by_role("alert")).to_contain_text("has changed since that diff was made")
        assert (agents.head(), instructions()) == (head, meanwhile)
        page.keyboard.press("Escape")
        expect(button(page.locator("main"), verb)).to_be_focused()

    look("Undo last", "Be loud.", "Be brief.")
    confirm("Roll back")
    assert instructions() == "Be brief."

    look("Roll back", "Be brief.", "Be terse.")
    page.keyboard.type("Too curt")
    confirm("Roll back")
    expect(page.locator(".facts")).to_contain_text("as its base")
    assert instructions() == "Be terse."
    assert "Too curt" in agents.git("log", "-1")

    approve_elsewhere("Be calm.")
    page.set_viewport_size({"width": 360, "height": 700})
    look("Promote", "Be terse.", "Be calm.")
    assert overflow(page) == 0
    confirm("Promote")
    expect(page.locator(".facts")).to_contain_text("as its base")
    assert "Be calm." in agents.read("bot.yaml")

    look("Suspend", "running", "suspended")
    page.keyboard.type("Failover\n")
    expect(page.locator(".trouble")).to_contain_text("Failover")
    assert running.status("bot")["state"] == "suspended"
    look("Resume", "suspended", "running")
    confirm("Resume")
    expect(button(page, "Suspend")).to_be_focused()
    assert running.status("bot")["state"] == "running"

    button(page, "Roll back to this").last.evaluate("button => { button.click(); button.click() }")
    expect(dialog.locator(".added")).to_contain_text("Be terse.")
    confirm("Roll back")
    assert instructions() == "Be terse."


@pytest.mark.slow
def test_a_cluster_shows_each_node_and_its_commit(postgres, daemon, page, tmp_path):
    forge, url = Forge(tmp_path), postgres.new_database()
    commit = forge.push({"bot.yaml": OPEN})
    running = daemon("--follow", forge.url, directory=tmp_path / "clone", env={"AGENTSD_DATABASE_URL": url})
    other = json.dumps({"commit": "f" * 40, "agents": {"bot": None}})
    query(url, "INSERT INTO nodes VALUES ('other-node', now(), now() + interval '1 hour', %s)", other)
    sign_in(page, running)
    expect(page.get_by_role("row").filter(has_text="this node")).to_contain_text(f"{commit[:7]}1 of 1 serve")
    expect(page.get_by_role("row").filter(has_text="fffffff")).to_contain_text("0 of 1 serve")
    expect(page.get_by_text("other-node serves nothing")).to_be_visible()
