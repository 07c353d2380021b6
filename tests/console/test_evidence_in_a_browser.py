"""The evidence of a proposal and of a commit, and a case from a bad reply, in Chromium."""

import pytest
from playwright.sync_api import expect

from evals.desk import APPROVED, CASES, POLICY, Desk, number_of
from support.browser import HTML, button, overflow, sign_in, visit
from support.directory import call
from support.provider import Answer


@pytest.mark.slow
def test_both_replies_stand_side_by_side(agents, provider, daemon, page):
    desk = Desk(provider)
    desk.write(agents, more=APPROVED)
    provider.respond = lambda body: Answer(HTML) if number_of(body) == 0 and "1-27" in str(body) else desk.respond(body)
    running = daemon()
    running.say("bot", call("modify_instructions", new_instructions="knows 1-27", reason=HTML))
    sign_in(page, running)
    visit(page, "waiting", ".evidence")
    expect(page.locator(".evidence")).to_contain_text(f"{HTML}quiz better 27 of 30 cases pass, and 20 did before")
    page.get_by_text("1 broken", exact=True).click()
    before, after = page.locator(".broken .replies pre").all()
    assert (before.inner_text().strip(), after.inner_text()) == ("Answer-0", HTML)
    page.set_viewport_size({"width": 390, "height": 800})
    assert before.bounding_box()["y"] == after.bounding_box()["y"] and not overflow(page)
    button(page, "Approve").click()
    button(page.locator("dialog"), "Approve").click()
    expect(page.get_by_text("Nothing waits for a person.")).to_be_visible()
    visit(page, f"agents/bot/commits/{agents.head()}", ".evidence")
    expect(page.get_by_text("8 fixed", exact=True)).to_be_visible()

    agents.write(POLICY, "knows everything")
    running.http.post("/api/agents/bot/reload").raise_for_status()
    visit(page, f"agents/bot/commits/{agents.head()}", "text=This commit has not been compared")
    button(page, "Compare with the commit before").click()
    expect(page.locator(".evidence")).to_contain_text("quiz unclear 29 of 30 cases pass, and 27 did before")

    running.say("bot", "question 77?", "hers")
    visit(page, "agents/bot/conversations/hers", ".thumbs")
    expect(button(page, "Make a case of this")).to_have_count(0)
    button(page, "Bad reply").click()
    button(page.locator("dialog"), "Rate").click()
    button(page, "Make a case of this").click()
    page.get_by_label("What it should have answered").fill("answer-77")
    page.keyboard.press("Enter")
    expect(page.get_by_text(f"Added to {CASES}")).to_be_visible()
    assert agents.read(CASES).endswith('"question 77?","answer-77",""\n')
