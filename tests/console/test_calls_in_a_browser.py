"""Decided calls, and a shared conversation after an erasure, in Chromium."""

import pytest
from playwright.sync_api import expect

from support.browser import HTML, sign_in, visit
from support.directory import call
from support.provider import Answer

BOT = """
users: {shared: true}
tools: {refund: {code: "def run(amount: int):\\n    assert amount != 666\\n    return 'Paid.'"}}
tool_rules: {refund: {approval: true}}
"""


@pytest.mark.slow
def test_who_decided_and_what_came_of_it_are_shown_and_outlast_another_users_erasure(agents, provider, daemon, page):
    agents.write("bot.yaml", provider.model() + BOT)
    running = daemon()
    running.say("bot", "I live at Quixote Lane.", "team", user="ann-1")
    provider.script.append(Answer("In Quixote Lane."))
    running.say("bot", "Where does she live?", "team", user="bob-2")
    for amount in (500, 666, 700, 800):
        running.say("bot", call("refund", amount=amount), "team", user="bob-2")
    paid, failed, rejected, blocked = (f"/api/calls/{each['id']}" for each in running.get("/api/calls"))
    for path in (paid, failed):
        running.http.post(f"{path}/approve", json={"by": "the lead"}).raise_for_status()
    running.http.post(f"{rejected}/reject", json={"by": "the lead", "reason": HTML}).raise_for_status()
    running.command("suspend", "bot", check=True)
    running.http.post(f"{blocked}/approve", json={"by": "the lead"}).raise_for_status()

    sign_in(page, running)
    visit(page, "agents/bot/conversations/team", ".decision")
    expect(page.get_by_text("In Quixote Lane.")).to_be_visible()
    running.http.delete("/api/users/ann-1").raise_for_status()
    expect(page.locator("main")).not_to_contain_text("Quixote")
    expect(page.get_by_text("What was here is erased")).to_have_count(1)
    expect(page.locator(".decision")).to_contain_text(["approved ran", "approved failed", f": {HTML}"])
    expect(page.locator(".decision").first).to_contain_text("Approved by the lead at")

    visit(page, "waiting", "main h1")
    expect(page.locator("main li")).to_contain_text(
        ["It has not run: bot is suspended", "Rejected by the lead at", "approved failed", "approved ran"]
    )
