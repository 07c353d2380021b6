"""Chat's choice of a version, what has no answer yet, and the end of a rollout, in Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from support.browser import HTML, button, send, sign_in, visit, write
from support.daemon import CHAT_TOKEN
from support.directory import OPEN, call, modify
from support.provider import Answer
from support.waiting import wait_for

pytestmark = pytest.mark.slow
ROLLOUT = "rollout: {steps: [10], min_conversations: 10000}\n"
REFUND = "tools: {refund: {code: 'def run(amount: int): return amount'}}\ntool_rules: {refund: {approval: true}}\n"


def sign_in_as(page, running, name, role):
    token = running.http.post("/api/tokens", json={"name": name, "role": role}).json()["token"]
    page.locator("[type=password]").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("#who")).to_contain_text(name)


def test_chat_chooses_a_version_and_each_reply_names_its_own(agents, provider, daemon, page):
    base = OPEN + "  require_approval: true\n" + ROLLOUT
    agents.write("bot.yaml", provider.model() + base)
    running = daemon()
    running.say("bot", modify("Be kind."), "maker")
    running.say("bot", "Before")
    agents.write("bot.yaml", provider.model(temperature=0.5) + base)
    wait_for(lambda: running.status("bot")["rollout"])
    sign_in(page, running)
    visit(page, "agents/bot", ".timeline")
    page.get_by_role("link", name="Chat", exact=True).press("Enter")
    picker, writers = page.get_by_label("Chat with"), page.locator(".written-by")
    replies, dialog = page.locator("[role=log] .assistant .markdown"), page.get_by_role("dialog")

    named = ["by the live version"]
    for writer in ("by the stable version", "by the candidate"):
        picker.press("ArrowDown")
        send(page, "Hello")
        named.append(writer)
        expect(writers).to_have_text(named)
    assert [request.get("temperature") for request in provider.requests[-2:]] == [None, 0.5]
    page.reload()
    expect(writers).to_have_text(named)
    expect(page.locator(".marker")).to_have_text("From here on, the candidate answers")
    expect(picker).to_have_value("candidate")

    picker.press("ArrowDown")
    expect(page.get_by_role("heading", name="Chat with a proposal")).to_be_visible()
    expect(picker).to_be_focused()
    send(page, HTML)
    expect(replies).to_have_text([f"[Be kind.] {HTML}"])
    expect(writers).to_have_text([re.compile("by the proposal")])
    page.reload()
    provider.script.append(Answer("Refused", status=400))
    send(page, "More")
    expect(page.locator(".failed")).to_contain_text("Refused")
    button(page, "Send again").press("Enter")
    expect(writers).to_have_count(2)
    assert [each["role"] for each in provider.requests[-1]["messages"]] == ["system", "user", "assistant", "user"]
    assert len(running.messages("bot")) == 6
    button(page, "Start over").press("Enter")
    expect(replies).to_have_count(0)
    picker.press("ArrowUp")
    expect(writers).to_have_text(named)

    visit(page, "agents/bot/rollout", "button:text('Abort')")
    button(page, "Abort").press("Enter")
    button(dialog, "Abort").press("Enter")
    expect(page.get_by_role("heading", name="Aborted, and held back")).to_be_visible()
    button(page, "Finish").press("Enter")
    expect(dialog).to_contain_text("its rollout was aborted")
    expect(dialog).to_contain_text("A person has decided. Nothing had been scored.")
    button(dialog, "Finish").press("Enter")
    expect(page.get_by_role("heading", name="The last rollout was finished")).to_be_visible()
    visit(page, "agents/bot", ".timeline")
    page.get_by_role("link", name="See this rollout").last.press("Enter")
    expect(page.get_by_role("heading", name="This rollout was aborted")).to_be_visible()
    expect(page.locator("main .removed")).to_contain_text("temperature")

    button(page, "Sign out").click()
    sign_in_as(page, running, "edith", "editor")
    visit(page, "agents/bot/conversations/default", ".read-only")
    visit(page, "agents/bot", ".timeline")
    page.get_by_role("link", name="Chat", exact=True).click()
    send(page, "From an editor")
    expect(replies).to_have_text(["[Be kind.] From an editor"])
    [proposal] = running.get("/api/proposals")
    running.http.post(f"/api/proposals/{proposal['id']}/reject").raise_for_status()
    expect(page.get_by_text("This proposal no longer waits.")).to_be_visible()
    expect(page.get_by_label("Message", exact=True)).to_be_hidden()


def test_what_has_no_answer_is_found_kept_and_erased(agents, provider, daemon, page, hold):
    agents.write("support-bot.yaml", provider.model() + "users: {required: true}\n" + REFUND)
    agents.write("bot-support.yaml", "model: echo\n")
    running = daemon()
    page.goto(running.url)
    sign_in_as(page, running, "lead", "admin")
    page.get_by_role("searchbox").fill("Support bot")
    expect(page.get_by_role("rowheader")).to_have_text(["support-bot", "bot-support"])
    rows, dialog = page.locator(".unanswered-conversations li"), page.get_by_role("dialog")
    box, failed = page.get_by_label("Message", exact=True), page.locator(".failed")

    def fail_a_first_message(user):
        visit(page, "agents/support-bot/config", ".config")
        page.get_by_role("link", name="Chat", exact=True).click()
        page.get_by_label("Speak as").fill(user)
        provider.script.append(Answer("Refused", status=400))
        send(page, f"From {user}")
        expect(failed).to_contain_text("Refused")

    fail_a_first_message("ann")
    provider.script.append(Answer("Too late", wait=hold))
    as_chat = {"Authorization": f"Bearer {CHAT_TOKEN}"}
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(running.post_chat, "support-bot", "Hello?", "order", headers=as_chat, user="bob")
        visit(page, "agents/support-bot/conversations", ".paged-list")
        expect(rows).to_contain_text(["From ann", "being answered"])
        expect(page.get_by_text("Nobody has talked")).to_have_count(0)
        button(rows, "Stop").press("Enter")
        assert "was stopped" in hanging.result().text
    expect(rows.last).to_contain_text("user bob")
    rows.get_by_role("link", name="chat:order").press("Enter")
    expect(page.get_by_text("The first message got no answer")).to_be_visible()
    page.go_back()
    rows.get_by_role("link", name="From ann").press("Enter")

    # The pass ends, and the same person signs in again.
    write(page, "A draft")
    running.http.delete("/api/tokens/lead").raise_for_status()
    sign_in_as(page, running, "lead", "admin")
    expect(box).to_have_value("A draft")
    expect(failed).to_be_visible()

    # She is erased from elsewhere, before and after her conversation is stored.
    running.http.delete("/api/users/ann").raise_for_status()
    expect(page.get_by_text("From ann")).to_have_count(0)
    fail_a_first_message("eve")
    button(failed, "Send again").click()
    expect(page.locator(".written-by")).to_have_count(1)
    send(page, call("refund", amount=5))
    expect(page.get_by_text("1 tool call waits")).to_be_visible()
    expect(page.locator(".written-by")).to_have_count(2)
    button(page, "Delete").click()
    expect(dialog).to_contain_text("drops 1 waiting tool call, which will never run: refund")
    page.keyboard.press("Escape")
    provider.script.append(Answer("Refused", status=400))
    send(page, "Her address")
    expect(failed).to_be_visible()
    visit(page, "agents/support-bot/conversations", ".paged-list")
    expect(rows.filter(has_text="Her address")).to_have_count(1)
    visit(page, "users/eve", "h1:has-text('User')")
    running.http.delete("/api/users/eve").raise_for_status()
    visit(page, "agents/support-bot/conversations", ".paged-list")
    expect(page.get_by_text("Her address")).to_have_count(0)
    assert "Her address" not in page.evaluate("JSON.stringify(localStorage)")


def test_two_agents_that_are_saved_at_once_each_serve_their_own_commit(agents, daemon, page):
    def save(text):
        agents.write("prompt.md", text)
        for name in ("one", "two"):
            agents.write(f"{name}.yaml", f"model: echo\ndescription: {text}\ninstructions_file: prompt.md\n")

    save("Old")
    running = daemon()
    sign_in(page, running)
    save("New")
    for name, other in (("one", "two"), ("two", "one")):
        visit(page, f"agents/{name}", f"h1:has-text('{name}')")
        entries = page.locator(".timeline > li")
        expect(entries.filter(has=page.locator(".badge.good"))).to_contain_text("description: New")
        expect(entries.filter(has_text=f"{other}: ").filter(has_not_text=f"Saved with {other}")).to_have_count(0)
