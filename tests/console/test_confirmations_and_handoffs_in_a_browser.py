"""Confirming a call in the console's own chat, and what each role may do about a hand-off, in Chromium."""

import pytest
from playwright.sync_api import expect

from support.browser import button, sign_in, visit
from support.daemon import CHAT_TOKEN
from support.directory import call
from web.shop import CANCEL, Shop, bearer

FILE = """\
users: {}
tools: {cancel_order: {file: "shop/tools.py:cancel_order"}}
tool_rules: {cancel_order: {approval: true, approver: user, bind: {account: user.id}}}
handoff: true
"""


@pytest.fixture
def shop(agents, provider, tmp_path):
    """The agent `bot`, and `front`, which has it as a delegate."""
    shop = Shop(provider, tmp_path / "ledger")
    shop.write(agents, file=FILE)
    agents.write("front.yaml", provider.model() + "users: {}\ndelegates: {bot: Orders.}\n")
    return shop


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def start_as_ann(page, agent):
    visit(page, f"agents/{agent}/conversations", ".paged-list")
    button(page, "New conversation").click()
    page.get_by_label("Speak as").fill("ann")


@pytest.mark.slow
def test_an_operator_confirms_and_declines_only_the_turns_that_the_console_sent(shop, daemon, page):
    running = daemon()
    sign_in(page, running)
    start_as_ann(page, "bot")
    log, asked = page.get_by_role("log"), page.locator(".confirmation")

    send(page, CANCEL)
    expect(asked).to_contain_text('"order": 7')
    page.reload()
    expect(asked).to_be_visible()
    button(asked, "Confirm").click()
    expect(log).to_contain_text("Done: is cancelled.")
    send(page, CANCEL)
    button(asked, "Decline").click()
    expect(log).to_contain_text("Done: declined.")
    send(page, CANCEL)
    expect(asked).to_be_visible()
    send(page, "Never mind")
    expect(log).to_contain_text("You said Never mind")
    expect(log.locator(".decided")).to_contain_text(["Confirmed by the user", "Declined by", "wrote a new message"])
    expect(log.locator(".call")).to_have_count(3)
    expect(log.locator(".assistant")).to_have_count(3)
    expect(log.locator(".unfinished")).to_have_count(0)
    assert shop.cancelled == ["ann 7"]

    running.post_chat("bot", CANCEL, page.url.rpartition("/")[2], user="ann").raise_for_status()
    expect(asked).to_contain_text("Waits for the user")
    expect(asked.get_by_role("button")).to_have_count(0)

    # A customer's app may choose ids like the console's.
    headers = bearer(CHAT_TOKEN) | {"Idempotency-Key": "console-1"}
    running.post_chat("bot", CANCEL, "console-1", headers, user="bob").raise_for_status()
    visit(page, "agents/bot/conversations/chat:console-1", "text=chat:console-1")
    expect(asked).to_contain_text("Waits for the user")
    expect(asked.get_by_role("button")).to_have_count(0)

    # A reply takes a conversation over too, and so asks for a name.
    running.say("bot", call("hand_off", reason="Upset."), "console-1", headers=bearer(CHAT_TOKEN), user="bob")
    expect(page.locator(".who-reads")).to_contain_text("a name that you will be asked for")
    send(page, "Sorry.")
    page.get_by_label("Your name").fill("Sam")
    page.keyboard.press("Enter")
    expect(log.locator(".by-person")).to_contain_text("Sam")
    button(page, "Change name").click()
    page.get_by_label("Your name").fill("Kim")
    page.keyboard.press("Enter")
    expect(page.locator(".who-reads")).to_contain_text("under the name Kim")

    start_as_ann(page, "front")
    send(page, call("ask_bot", message=call("cancel_order", order=8)))
    button(asked, "Confirm").click()
    expect(log.locator(".decision")).to_contain_text("Confirmed by the user")
    expect(asked).to_have_count(0)
    assert shop.cancelled == ["ann 7", "ann 8"]
    page.get_by_role("link", name="Read the conversation with bot").click()
    expect(page.get_by_text("Another agent speaks in this conversation")).to_be_visible()
    expect(button(page, "Take over")).to_have_count(0)


@pytest.mark.slow
def test_an_approver_replies_under_the_tokens_name_and_a_viewer_only_reads(shop, daemon, page):
    running = daemon()
    running.say("bot", "Hello", "late", headers=bearer(CHAT_TOKEN), user="ann")
    box = page.get_by_label("Message", exact=True)

    def sign_in_as(name, role):
        token = running.http.post("/api/tokens", json={"name": name, "role": role}).json()["token"]
        page.locator(".sign-in input").fill(token)
        page.keyboard.press("Enter")

    page.goto(f"{running.url}/#/agents/bot/conversations/chat:late")
    sign_in_as("Sam", "approver")
    button(page, "Take over").click()
    expect(page.get_by_label("Your name")).to_have_count(0)
    button(page.get_by_role("dialog"), "Take over").click()
    expect(page.locator(".who-reads")).to_have_text("The customer reads what you write here, under the name Sam.")
    send(page, "x" * 20_001)
    expect(page.locator("#toast")).to_contain_text("a reply is 1 to 20,000 characters")
    expect(box).to_have_value("x" * 20_001)
    send(page, "You get a voucher.")
    expect(page.locator(".by-person")).to_contain_text("You get a voucher.")
    assert running.messages("bot", "chat:late")[-1]["author"] == "Sam"

    button(page, "Sign out").click()
    sign_in_as("Vic", "viewer")
    expect(page.get_by_text("Sam has this conversation")).to_be_visible()
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    expect(box).to_be_hidden()
    visit(page, "waiting", ".handoff.taken")
    expect(page.locator(".handoff")).to_contain_text("Sam has it")
    expect(page.locator("#sections .badge")).to_have_count(0)
