"""Conversations, memories and users in Chromium. The scenarios are long because it and the daemon are slow to start."""

import asyncio
import base64
import contextlib
import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from agentsd import Runtime
from agentsd.conversation.message import Message
from support.browser import HTML, button, overflow, send, sign_in, visit, write
from support.daemon import CHAT_TOKEN
from support.directory import call
from support.internals import store_of
from support.large_database import make_large
from support.provider import Answer
from support.waiting import wait_for

LONG_NAME = "a" * 63
ARABIC = "مرحبا، أين طلبي؟"
TOOLS = '''
def refund(amount: int) -> str:
    """Pays money back."""
    with open("refunds.log", "a") as log:
        print(amount, file=log)
    return "Refunded."
'''
MARKDOWN = f"""\
# Title

| item | price |
|---|--:|
| **Tea** &amp; milk | 3 |

3. third
   - inner `a<b`

```python
print("x")
```

[safe](https://example.com/a) [script](javascript:alert(1)) [near](/api/me) ![pixel](https://example.com/p.png) {HTML}
"""


@pytest.mark.slow
def test_no_message_is_lost_and_the_page_says_what_is_true(agents, provider, daemon, page, hold, tmp_path):
    agents.write("shop.py", TOOLS)
    agents.write("bot.yaml", provider.model() + "instructions: Hi.\ntools: {refund: {file: 'shop.py:refund'}}\n")
    running = daemon()
    sign_in(page, running)
    visit(page, "agents/bot/conversations", ".paged-list")
    button(page, "New conversation").click()
    box, log, failed = page.get_by_label("Message", exact=True), page.get_by_role("log"), page.locator(".failed")
    unanswered, replies = page.locator(".unanswered"), log.locator(".assistant .markdown")

    write(page, "  A draft")
    place = page.url.partition("#/")[2]
    conversation = place.rpartition("/")[2]
    page.reload()
    page.get_by_role("link", name="All conversations").click()
    page.get_by_role("link", name="A draft").click()
    expect(box).to_have_value("  A draft")

    # The model hangs: a reload shows the turn, and Stop ends it.
    provider.script.append(Answer("Too late", wait=hold))
    box.press("Enter")
    wait_for(lambda: provider.requests)
    page.reload()
    expect(unanswered).to_have_text("A draft")
    expect(page.get_by_text("A turn is running")).to_be_visible()
    write(page, "The next")
    button(page, "Stop").click()
    button(failed, "Send again").click()
    expect(replies).to_have_count(1)
    expect(box).to_have_value("The next")
    assert log.locator(".user .as-written").inner_text() == "  A draft"

    # A send fails after its tool ran and its page was left, with another waiting behind it.
    provider.script += [Answer(calls=[("refund", {"amount": 5})]), Answer("Refused", status=400, wait=hold)]
    send(page, "Refund me")
    expect(log.get_by_text("Called refund")).to_be_visible()
    visit(page, "agents/bot/memory", ".paged-list")
    hold.set()
    page.go_back()
    expect(failed).to_contain_text("Refused")
    button(failed, "Send again").click()
    expect(replies.last).to_have_text("[Hi.] Refunded.")
    assert (tmp_path / "refunds.log").read_text() == "5\n"
    expect(page.locator(".user", has_text="Refund me")).to_have_count(1)

    # Two sends overlap. The first is cut off, and the second is answered.
    hold.clear()
    provider.script += [Answer("Half a rep", late_status=400, wait=hold), Answer("Long and", finish="length")]
    send(page, "First")
    wait_for(lambda: len(provider.script) == 1)
    send(page, "Second")
    hold.set()
    expect(log.locator(".assistant").last).to_contain_text("This reply was cut off")
    expect(unanswered.locator(".user")).to_have_text("First")
    expect(unanswered.locator(".cut")).to_contain_text("Half a rep")
    button(failed, "Discard").click()
    expect(unanswered).to_be_empty()

    running.http.post("/api/agents/bot/suspend", json={"reason": "A drill"}).raise_for_status()
    send(page, "While suspended")
    expect(failed).to_contain_text("is suspended")
    expect(page.locator(".chat-notice", has_text="A drill")).to_be_in_viewport()
    button(page, "Resume").click()
    button(page.get_by_role("dialog"), "Resume").click()
    expect(page.locator("main").get_by_text("is suspended")).to_have_count(0)

    page.context.set_offline(True)
    button(failed, "Send again").click()
    expect(failed).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(failed.get_by_role("alert")).to_have_text("Not answered")

    # The daemon sends a keep-alive after some seconds of silence. Here the browser is given one at once.
    piece = json.dumps({"choices": [{"delta": {"content": "**So** far"}}]})
    page.route("**/v1/chat/*", lambda route: route.fulfill(body=f": keep-alive\n\ndata: {piece}\n\n"), times=1)
    button(failed, "Send again").click()
    expect(unanswered.locator(".cut strong")).to_have_text("So")
    button(failed, "Discard").click()

    for instructions in ("One.", "Two.", "Three."):
        agents.write("bot.yaml", re.sub("instructions: .*", f"instructions: {instructions}", agents.read("bot.yaml")))
        running.http.post("/api/agents/bot/reload").raise_for_status()
    running.say("bot", "After the changes", conversation)
    expect(log.locator(".marker:has(+ .user) li")).to_have_count(3)

    running.http.delete(f"/api/{place}").raise_for_status()
    running.say("bot", "Anew", conversation)
    expect(log.locator(".as-written, .markdown")).to_have_text(["Anew", "[Three.] Anew"])
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("This conversation was deleted.")).to_be_visible()

    write(page, "Private")
    button(page, "Sign out").click()
    assert page.evaluate("localStorage.length") == 0


async def store_many(directory):
    async with Runtime(directory) as runtime:
        store = store_of(runtime)
        said = {f"c-{number}": [Message("user", f"Question {number}")] for number in range(207)}
        said["long"] = [Message(("user", "assistant")[number % 2], f"Line {number}") for number in range(450)]
        said["long"][30] = Message("user", "The billing of order 88213 is wrong")
        said[".."] = [Message("user", ARABIC), Message("assistant", MARKDOWN)]
        said["."] = [Message("assistant", text) for text in (">" * 500 + " deep", "*a " * 50_000, "- x\n" * 20_000)]
        await asyncio.gather(*(store.conversations.append(LONG_NAME, name, new) for name, new in said.items()))
        for number in range(63):
            await store.memory.store(LONG_NAME, "", f"Fact {number}" if number else "Billing is monthly", [], 100)


@pytest.mark.slow
def test_long_lists_are_searched_and_any_text_is_shown(agents, daemon, page):
    agents.write(f"{LONG_NAME}.yaml", "model: echo\n")
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, store_many(agents.path)).result()
    sign_in(page, daemon())
    page.set_viewport_size({"width": 360, "height": 700})
    rows, total, search = page.locator(".rows > li"), page.locator(".list-total"), page.get_by_role("searchbox")

    visit(page, f"agents/{LONG_NAME}/memory", ".memory")
    expect(total).to_have_text("1–50 of 63 memories")
    search.fill("billi")
    expect(rows).to_contain_text(["Billing is monthly"])
    expect(total).to_have_text("1 memory")

    visit(page, f"agents/{LONG_NAME}/conversations", ".conversation-row")
    expect(total).to_contain_text("of 210 conversations")
    assert overflow(page) == 0
    search.fill("questi")
    expect(total).to_contain_text("of 207 conversations")
    button(page, "Next").click()
    expect(total).to_contain_text("51")
    opened = rows.nth(40).get_by_role("link")
    question = opened.inner_text()
    opened.click()
    expect(page.get_by_role("log")).to_contain_text(question)
    page.go_back()
    expect(search).to_have_value("questi")
    expect(page.get_by_role("link", name=question, exact=True)).to_be_in_viewport()

    search.fill("88213")
    expect(rows.locator("mark")).to_have_text(["88213"])
    rows.get_by_role("link").click()
    expect(page.locator(".found", has_text="88213")).to_be_in_viewport()

    visit(page, f"agents/{LONG_NAME}/conversations/..", ".markdown table")
    assert overflow(page) == 0
    reply = page.locator(".markdown")
    expect(page.get_by_text(ARABIC)).to_have_css("direction", "rtl")
    expect(reply.locator("td")).to_have_text(["Tea & milk", "3"])
    expect(reply.locator("ol[start='3'] ul code")).to_have_text("a<b")
    expect(reply.locator("pre code")).to_have_css("font-family", re.compile("monospace"))
    expect(reply.locator("a[rel~=noopener]")).to_have_text(["safe", "Image: pixel"])
    expect(reply.locator("a")).to_have_count(2)
    expect(reply.locator("img, b")).to_have_count(0)
    expect(reply).to_contain_text(HTML)

    visit(page, f"agents/{LONG_NAME}/conversations/.", ".assistant .as-written")
    expect(page.locator(".assistant .as-written")).to_have_count(3)

    visit(page, f"agents/{LONG_NAME}/conversations/long", ".earlier button")
    expect(page.get_by_text("Line 449")).to_be_in_viewport()
    button(page, "Show earlier messages").click()
    expect(page.get_by_text("50 messages before these", exact=True)).to_be_attached()
    expect(page.get_by_text("Line 250")).to_be_in_viewport()


@pytest.mark.slow
def test_a_lead_follows_a_bad_rating_to_its_user_and_erases_them(agents, provider, daemon, page):
    rules = "tools: {refund: {file: 'shop.py:refund'}}\ntool_rules: {refund: {approval: true}}\n"
    memory = "memory: {scope: user}\nexecution_mode: open\nopen_mode: {allow_memory_management: true}\n"
    summary = "conversation_summary: true\nconversation_max_messages: 4\n"
    users = "users: {required: true}\ndelegates: {helper: Helps.}\n"
    agents.write("shop.py", TOOLS)
    agents.write("helper.yaml", "model: echo\n")
    agents.write("bot.yaml", provider.model() + users + rules + memory + summary)
    running = daemon()
    as_chat = {"Authorization": f"Bearer {CHAT_TOKEN}"}
    page.set_content("<body style='background: #f00'>")
    red = base64.b64encode(page.screenshot(clip={"x": 0, "y": 0, "width": 40, "height": 20})).decode()
    photo = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{red}"}},
    ]
    calls = [call("store_memory", content="Likes tea"), call("ask_helper", message="Help"), call("refund", amount=5)]
    for said in (photo, *calls):
        reply = running.post_chat("bot", said, "order", headers=as_chat, user="ann").raise_for_status()
    rating = {"id": reply.json()["id"], "score": 0, "comment": HTML, "user": "ann"}
    running.http.post("/v1/feedback", json=rating, headers=as_chat).raise_for_status()
    sign_in(page, running)
    dialog = page.get_by_role("dialog")

    visit(page, "agents/bot/conversations", ".conversation-row")
    button(page, "New conversation").click()
    page.get_by_label("Speak as").fill("tester")
    send(page, "Hello")
    button(page, "Good reply").click()
    expect(page.locator(".rating")).to_have_text("You rated this good")
    send(page, "And more")
    expect(page.get_by_role("log").locator(".assistant")).to_have_count(2)

    page.get_by_role("link", name="All conversations").click()
    expect(page.locator(".conversation-row")).to_have_count(2)
    page.get_by_label("Badly rated").check()
    expect(page.locator(".conversation-row")).to_contain_text(["user ann"])
    page.get_by_role("link", name="Look").click()
    expect(page.locator(".rating")).to_have_text(f"The user rated this bad{HTML}")
    expect(page.get_by_label("Message", exact=True)).to_be_hidden()
    expect(page.locator("details.summary")).to_contain_text("Summary of the first")
    expect(page.locator(".call a[href='#/waiting']")).to_have_count(1)
    expect(page.locator("canvas")).to_have_attribute("width", "40")
    pixel = page.locator("canvas").evaluate("canvas => [...canvas.getContext('2d').getImageData(1, 1, 1, 1).data]")
    assert pixel == [255, 0, 0, 255]
    button(page, "Bad reply").first.click()
    page.keyboard.type("Too curt\n")
    expect(page.locator(".rating").first).to_have_text("You rated this badToo curt")
    page.get_by_role("link", name="Read the conversation with helper").click()
    page.get_by_role("link", name="bot, in chat:order").click()
    page.get_by_role("link", name="ann", exact=True).click()

    expect(page.locator(".memory")).to_contain_text("Likes tea")
    with page.expect_download() as download:
        button(page, "Export").click()
    assert json.loads(download.value.path().read_text())["memories"][0]["content"] == "Likes tea"
    button(page, "Erase").click()
    expect(dialog).to_contain_text("2 conversations and 1 memory")
    [file] = agents.path.glob(".git/agentsd/*/state.db")
    make_large(file)
    with contextlib.closing(sqlite3.connect(file)) as other:
        other.execute("SELECT 1 FROM journal").fetchall()  # The rewrite waits for this one.
        button(dialog, "Erase").click()
        expect(dialog.get_by_role("status")).to_contain_text(re.compile(r"Wiping the last traces .*: \d+%"))
    expect(dialog).to_be_hidden()
    expect(page.get_by_text("No conversation or memory of this user is stored.")).to_be_visible()

    token = running.http.post("/api/tokens", json={"name": "reader", "role": "viewer"}).json()["token"]
    button(page, "Sign out").click()
    page.locator("[type=password]").fill(token)
    page.keyboard.press("Enter")
    expect(button(page, "Export")).to_be_visible()
    expect(button(page, "Erase")).to_have_count(0)
    visit(page, "users", ".paged-list")
    expect(page.locator(".rows a")).to_have_text(["tester"])
    page.get_by_role("link", name="tester").click()
    page.get_by_role("link", name="Hello").click()
    expect(page.locator(".rating")).to_have_text("Someone rated this good")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
