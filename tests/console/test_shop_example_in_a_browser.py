"""The page of examples/shop in Chromium, on another origin than the daemon, with an operator in the console."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import HTML, button, overflow, sign_in, visit
from support.daemon import CHAT_TOKEN
from support.provider import Answer
from support.waiting import wait_for

EXAMPLE = Path(__file__).parents[2] / "examples" / "shop"
PROMISE = f"Your next delivery is free. {HTML}"


@pytest.fixture
def open_shop(agents, daemon, page):
    """`open_shop()` starts the daemon and the example's backend, and gives the daemon with the shop in `page`."""
    backends = []

    def start(model=None):
        shutil.copytree(EXAMPLE / "agents.d", agents.path, dirs_exist_ok=True)
        if model:
            agents.write(
                "shop.yaml", (agents / "shop.yaml").read_text().replace("model: ${AGENTSD_MODEL:-echo}", model)
            )
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        running = daemon(env={"AGENTSD_ALLOWED_ORIGINS": f"http://127.0.0.1:{port}"})
        command = [sys.executable, EXAMPLE / "serve.py", "--port", str(port), "--daemon", running.url]
        env = os.environ | {"AGENTSD_CHAT_TOKEN": CHAT_TOKEN, "no_proxy": "127.0.0.1"}
        backends.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        page.goto(backends[-1].stdout.readline().split()[-1])
        return running

    yield start
    for backend in backends:
        backend.kill()
        backend.communicate()


def send(page, text):
    expect(page.get_by_role("button", name="Stop", exact=True)).to_be_hidden()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


@pytest.mark.slow
def test_she_confirms_asks_for_a_person_and_the_model_knows_what_was_promised(open_shop, provider, page):
    provider.respond = lambda body: Answer("Noted.")
    running = open_shop(provider.model())
    sent = []
    page.on("request", lambda request: sent.append(request.headers.get("authorization", "")))
    log, status = page.get_by_role("log"), page.get_by_role("status")
    console = page.context.new_page()
    sign_in(console, running)

    provider.script += [Answer("One moment.", calls=[("cancel_order", {"order": 1042})]), Answer(f"Cancelled. {HTML}")]
    send(page, "Please cancel order 1042")
    expect(button(log, "Confirm")).to_be_enabled()
    page.reload()
    expect(log.locator(".tool")).to_contain_text("Cancel order 1042")

    # Only she can confirm it.
    visit(console, "agents/shop/conversations", ".conversation-row")
    console.get_by_role("link", name="Please cancel order 1042").click()
    expect(console.locator(".confirmation")).to_contain_text("Waits for the user to confirm cancel_order")
    expect(button(console, "Confirm")).to_have_count(0)
    button(log, "Confirm").click()
    expect(log).to_contain_text(f"Cancelled. {HTML}")
    assert provider.requests[-1]["messages"][-1]["content"] == "Order 1042 is cancelled."
    expect(console.get_by_role("log")).to_contain_text("Confirmed by the user")
    expect(console.locator(".confirmation")).to_have_count(0)

    visit(console, "waiting", "text=Nothing waits for a person.")
    provider.script += [Answer(calls=[("hand_off", {"reason": "Her parcel is late."})]), Answer("I have asked.")]
    send(page, "I want a person")
    expect(status).to_contain_text("A person will be with you")
    count = console.locator("#sections .badge")
    expect(count).to_have_text("1")
    expect(console.locator(".handoff")).to_contain_text("c-17 nobody has taken it")
    expect(console.locator(".handoff")).to_contain_text("Her parcel is late.")
    asked = len(provider.requests)

    console.get_by_role("link", name="Open the conversation").click()
    expect(console.get_by_text("This conversation waits for a person")).to_be_visible()
    button(console, "Take over").click()
    console.get_by_label("Your name").fill("Sam")
    button(console.get_by_role("dialog"), "Take over").click()
    expect(status).to_have_text("You are talking to Sam.")
    expect(count).to_have_count(0)
    send(page, "It is a week late")
    expect(console.get_by_role("log")).to_contain_text("It is a week late")
    console.reload()
    expect(console.locator(".who-reads")).to_contain_text("The customer reads what you write here, under the name Sam")
    send(console, PROMISE)
    expect(log.locator(".person")).to_have_text(f"Sam{PROMISE}")
    expect(console.locator(".by-person")).to_contain_text(PROMISE)
    expect(console.get_by_label("Message", exact=True)).to_have_value("")
    expect(console.locator(".thumbs")).to_have_count(2)
    expect(console.locator("main")).not_to_contain_text("The reply was empty")
    expect(console.locator("main")).not_to_contain_text("ended without a reply")

    button(console, "Hand back").click()
    button(console.get_by_role("dialog"), "Hand back").click()
    expect(console.get_by_label("Message", exact=True)).to_be_hidden()
    expect(page.locator("#status")).to_be_empty()
    assert len(provider.requests) == asked
    send(page, "What was I promised?")
    expect(log).to_contain_text("Noted.")
    prompt = json.dumps(provider.requests[-1]["messages"])
    assert all(each in prompt for each in ("It is a week late", "Sam", PROMISE))

    expect(button(page, "Send")).to_be_visible()
    before = log.text_content()
    page.reload()
    expect(log).to_have_text(before)
    expect(page.get_by_role("navigation")).to_have_text("Please cancel order 1042")
    expect(page.locator("img, b")).to_have_count(0)
    assert {each[:11] for each in sent} == {"", "Bearer agu_"}
    for each in (page, console):
        each.set_viewport_size({"width": 360, "height": 700})
        assert overflow(each) == 0


@pytest.mark.slow
def test_the_sample_messages_work_with_echo(open_shop, page):
    running = open_shop()
    log = page.get_by_role("log")
    button(page, "Track a parcel").click()
    expect(log.locator(".tool")).to_contain_text("It is out for delivery")
    button(page, "Show me a tea").click()
    expect(page.get_by_label("Product")).to_contain_text("Sencha")
    expect(log).to_contain_text("The page shows Sencha")
    button(page, "Cancel an order").click()
    button(log, "Decline").click()
    expect(log.locator(".tool").last).to_contain_text("Declined")
    expect(log).to_contain_text("was declined by the user")

    page.get_by_role("link", name="New conversation").click()
    expect(log).to_be_empty()
    button(page, "Ask for a person").click()
    expect(page.get_by_role("status")).to_contain_text("A person will be with you")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(2)
    page.get_by_role("link", name="/track_parcel").click()
    expect(log.locator(".tool")).to_have_count(3)

    # Her erasure ends her token, so the page needs a fresh one.
    page.get_by_role("link", name="New conversation").click()
    expect(log).to_be_empty()
    with page.expect_request("**/token"):
        running.http.delete("/api/users/c-17").raise_for_status()
        send(page, "Hello again")
    expect(log).to_contain_text("The last: Hello again")


@pytest.mark.slow
def test_a_reply_streams_and_can_be_tried_again_after_a_stop_or_a_failure(open_shop, provider, page):
    hold = threading.Event()
    provider.script.append(Answer("I will look.", calls=[("track_parcel", {"order": 1041})]))
    provider.script += [Answer("Too late", wait=hold), Answer("Secret", status=400), Answer("Here I am.")]
    open_shop(provider.model(max_retries=0))
    log, alert = page.get_by_role("log"), page.get_by_role("alert")
    send(page, "Hello")
    expect(log).to_contain_text("I will look.")
    expect(log.locator(".tool")).to_contain_text("It is out for delivery")
    wait_for(lambda: len(provider.requests) == 2)
    button(page, "Stop").click()
    expect(alert).to_contain_text("You stopped the reply.")
    hold.set()
    button(alert, "Try again").click()
    expect(alert).to_contain_text("could not answer")
    button(alert, "Try again").click()
    expect(log.locator(".bubble")).to_have_text(["Hello", "I will look.", "Here I am."])
    expect(alert).to_be_hidden()
