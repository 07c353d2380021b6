"""The fleet, an agent's history, and what waits for a person, in Chromium against the real daemon."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from fleet.graphs import PREBUILT
from support.browser import HTML, button, overflow, sign_in, visit
from support.directory import OPEN, call, modify
from support.provider import Answer, by_default
from support.waiting import wait_for

pytestmark = pytest.mark.slow

LONG_NAME = "z" * 63
REFUND = 'def refund(order: int, note: str) -> str:\n    """Refunds."""\n    return f"refunded {order}"\n'


def test_the_fleet_shows_what_needs_attention_and_whether_it_is_live(agents, provider, daemon, page):
    suspended = [f"agent-{number:03}" for number in range(110)]
    for name in (*suspended, LONG_NAME):
        agents.write(f"{name}.yaml", "model: echo\n")
    agents.write("outage.yaml", provider.model())
    agents.write("typo.yaml", "instrutcions: oops\n")
    agents.write("My-Bot.yaml", "model: echo\n")
    agents.init().commit()
    running = daemon()
    for name in suspended:
        running.http.post(f"/api/agents/{name}/suspend").raise_for_status()
    provider.script.append(Answer(f"bad key {HTML}", status=400))
    assert running.post_chat("outage", "Hello").is_error

    sign_in(page, running)
    names, main = page.get_by_role("rowheader"), page.locator("main")
    expect(names).to_have_text(["My-Bot.yaml", "outage", "typo", *suspended[:97]])
    expect(main).to_contain_text("113 agents and 1 ignored file, 113 in need of attention")
    expect(main).to_contain_text("Showing 100 of 114 rows")
    button(page, "Broken 3").click()
    expect(page.locator(".trouble")).to_contain_text(["lower-case letters", f"bad key {HTML}", "instrutcions"])
    running.say("outage", "Again")
    expect(names).to_have_text(["My-Bot.yaml", "typo"])

    button(page, "Suspended 110").click()
    page.get_by_label("Find an agent").fill("agent")
    button(page, "Show more").click()
    last = page.get_by_role("link", name="agent-109")
    last.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    last.click()
    expect(button(page, "Resume")).to_be_visible()
    page.go_back()
    expect(last).to_be_in_viewport()
    assert page.evaluate("scrollY") == place > 0
    expect(page.get_by_label("Find an agent")).to_have_value("agent")
    expect(button(page, "Suspended 110")).to_have_attribute("aria-pressed", "true")
    expect(main).to_contain_text("All 110 rows are shown")

    notice, light = page.locator("#notice"), page.locator("#link")
    expect(light).to_have_text("live")
    running.process.send_signal(signal.SIGSTOP)
    try:
        expect(light).to_have_text("offline")
        expect(notice).to_contain_text("The daemon does not answer.")
        expect(notice).to_be_in_viewport()
    finally:
        running.process.send_signal(signal.SIGCONT)
    expect(light).to_have_text("live")
    expect(notice).to_be_empty()

    page.set_viewport_size({"width": 360, "height": 700})
    for address, landmark in {
        "?q=zz": ".fleet a:text('zzz')",
        f"agents/{LONG_NAME}": ".timeline",
        "agents/typo": ".trouble pre",
    }.items():
        visit(page, address, landmark)
        assert overflow(page) == 0, address


def test_history_tells_what_each_commit_changed_and_how_it_did(agents, provider, daemon, page):
    base = OPEN + (
        "  allow_trigger_management: true\n  max_rebuilds: 2\n  require_approval: [modify_instructions]\n"
        "extends: shared/base.yaml\nskills: skills\nknowledge: kb\ndelegates: {other: Anything else.}\n"
        "tools:\n  refund: {file: tools/orders.py:refund}\ntool_rules:\n  refund: {approval: order > 5}\n"
    )
    shared = provider.model(price={"input": 100_000, "output": 100_000})
    agents.init().write("bot.yaml", base)
    agents.write("shared/base.yaml", shared)
    agents.write("tools/orders.py", REFUND)
    agents.write("skills/returns/SKILL.md", "---\nname: returns\ndescription: Taking things back.\n---\nAsk why.\n")
    for number in range(22):
        agents.write("kb/faq.md", f"-- Parcels take {number} days.\n")
        agents.commit(f"Page {number}")
    agents.write("shared/base.yaml", f"{shared}description: Ours\n")
    agents.write("tools/orders.py", REFUND.replace("refunded", "repaid"))
    edit = agents.commit("Reword")
    agents.write("graphs/main.py", PREBUILT)
    agents.write("other.yaml", "graph: graphs/main.py:build\nprocesses:\n  kid: {instructions: Be small.}\n")
    agents.commit("A commit that leaves the first agent alone")
    running = daemon()
    for score in (1, 1, 0):
        reply = running.post_chat("bot", "Hello").json()["id"]
        running.http.post("/v1/feedback", json={"id": reply, "score": score}).raise_for_status()
    provider.script.append(Answer(status=403))  # A 400 would be tried again with a smaller window.
    assert running.post_chat("bot", "Hello").is_error

    sign_in(page, running)
    visit(page, "agents/bot", ".timeline")
    entries, main = page.locator(".timeline > li"), page.locator("main")
    figures = ["4 turns", "1 error (25%)", "feedback 67% from 3 ratings", "cost 3.00"]
    expect(entries.first.locator(".stats-line > span")).to_have_text(figures)
    expect(entries.first.locator(".path")).to_have_text(["tools/orders.py", "shared/base.yaml"])
    expect(entries.first.locator("del, ins")).to_have_text(["refunded", "repaid"])
    expect(entries.nth(1).locator(".diff > div")).to_have_text(
        ["kb/faq.md", "-- Parcels take 20 days.", "-- Parcels take 21 days."]
    )
    expect(main).to_contain_text("Showing 15 of 23 commits")
    expect(page.locator(".plot .mark")).to_have_count(23)
    button(page, "Show older commits").click()
    expect(entries).to_have_count(23)
    entries.first.get_by_role("link", name=edit[:7]).click()
    expect(page.locator(".figure").first).to_have_text("67%")
    expect(main).to_contain_text("1 of 4 turns; likely 5% to 70%")
    page.go_back()
    expect(main).to_contain_text("All 23 commits are shown")

    for name in ("first", "second"):
        running.say("bot", call("add_trigger", trigger_type="cron", cron_expression="0 9 1 1 *", trigger_id=name))
    origins = wait_for(lambda: len(found := running.status("bot")["overlay_commits"]) == 2 and found)
    visit(page, "agents/bot/tools", "h2:text('Triggers')")
    rows = page.locator(".rows > li")
    trigger = rows.filter(has_text="first")
    expect(trigger).to_contain_text(f"From overlays/bot.yaml, line 4 · {origins['triggers.first']['commit'][:7]}")
    expect(trigger.locator("time").first).to_have_attribute("datetime", re.compile(r"-01-01T09:00:00\+00:00"))
    expect(rows.filter(has_text="order > 5")).to_contain_text("From bot.yaml, line 15")
    expect(rows.filter(has_text="Taking things back.")).to_contain_text("From skills/returns/SKILL.md")
    expect(rows.filter(has_text="1 page in kb")).to_contain_text("kb/faq.md")
    expect(rows.filter(has_text="Anything else.").get_by_role("link")).to_have_text("other")
    visit(page, "agents/other/tools", "h2:text('Graph')")
    expect(rows.first).to_contain_text("graphs/main.py:build")
    rows.get_by_role("link", name="other.kid").click()
    expect(page.locator(".facts")).to_contain_text("Parent")
    visit(page, "agents/other.kid/config", ".config pre:text('Be small.')")
    visit(page, "agents/bot/config", ".config")
    expect(page.locator(".config > div", has_text="Ours")).to_contain_text("From shared/base.yaml, line 2")

    running.http.post("/api/agents/bot/rollback").raise_for_status()
    expect(page.locator(".facts")).to_contain_text("3, past the cap of 2")
    expect(page.locator(".trouble")).to_contain_text("an operator's rollback is allowed even past the cap")


def test_each_role_sees_what_waits_and_does_only_what_it_may(agents, daemon, page):
    agents.write("tools/orders.py", REFUND)
    tools = "tools:\n  refund: {file: tools/orders.py:refund}\ntool_rules:\n  refund: {approval: true}\nusers: {}\n"
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", f"{OPEN}  require_approval: true\n{tools}")
    running = daemon()
    running.say("bot", modify("Give discounts."))
    running.say("other", modify("Be loud."))
    order = 2**63 + 1
    running.say("bot", call("refund", order=order, note=f"{HTML}\u202e"), "parcel", user="ana")
    main, cards, dialog = page.locator("main"), page.locator(".request"), page.get_by_role("dialog")
    sections = page.get_by_role("navigation", name="Sections").get_by_role("link")

    def sign_in_as(name, role, limited_to=None):
        token = running.http.post("/api/tokens", json={"name": name, "role": role, "agents": limited_to}).json()
        page.get_by_label("Token").fill(token["token"])
        button(page, "Sign in").click()

    page.goto(f"{running.url}/#/waiting")
    sign_in_as("widget", "chat")
    expect(page.get_by_role("alert")).to_contain_text("not for the console")
    sign_in_as("vera", "viewer")
    expect(page.locator("#who")).to_contain_text("vera (viewer)")
    expect(sections).to_have_text(["Agents", "Waiting3", "Users"])
    expect(cards).to_have_count(3)
    expect(main.get_by_role("button")).to_have_count(0)
    visit(page, "agents/bot", ".timeline")
    expect(main.locator("button, .button")).to_have_count(0)

    button(page, "Sign out").click()
    sign_in_as("alex", "approver", ["bot"])
    expect(sections).to_have_text(["Agents", "Waiting2"])
    expect(main.get_by_role("button")).to_have_text(["Approve", "Reject"] * 2)
    visit(page, "", ".fleet")
    expect(page.get_by_role("rowheader")).to_have_text(["bot"])
    expect(page.locator("#notice")).to_be_empty()
    sections.last.click()
    held = page.locator(".held-call")
    expect(held.locator("pre")).to_have_text(f'{{ "order": {order}, "note": "{HTML}\\u202e" }}')
    expect(held).to_contain_text("for ana")
    expect(held.get_by_role("link", name="parcel")).to_have_attribute("href", "#/agents/bot/conversations/parcel")
    button(held, "Approve").click()
    button(dialog, "Approve").click()
    expect(cards).to_have_count(1)
    expect(page.locator(".rows > li")).to_contain_text(re.compile(f"Approved by alex.*refunded {order}", re.DOTALL))
    button(cards, "Reject").click()
    page.keyboard.type("We give none\n")
    expect(main).to_contain_text("Nothing waits for a person.")
    expect(sections).to_have_text(["Agents", "Waiting"])
    visit(page, "agents/bot", ".timeline")
    expect(page.locator(".timeline > .rejected")).to_contain_text(re.compile("Rejected by alex at .*: We give none"))

    running.say("bot", call("refund", order=1, note=""), "parcel", user="ana")
    agents.write("tools/orders.py", REFUND.replace("refunded", "repaid"))
    expect(held).to_contain_text("this can only be rejected")
    expect(held.get_by_role("button")).to_have_text(["Reject"])

    running.http.delete("/api/tokens/alex").raise_for_status()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_an_overdue_rollout_needs_attention_and_shows_what_the_judge_found(agents, provider, daemon, page):
    def judging(body):
        is_a_turn = body["messages"][-1]["content"] == "Hello"
        return by_default(body) if is_a_turn else Answer(json.dumps({"met": "Rude." not in str(body), "reason": "So."}))

    provider.respond = judging
    rest = provider.model() + "rollout: {steps: [50], score_after: 0, judge: Polite., max_hours: 0.0000001}\n"
    agents.write("shop.yaml", f"instructions: Kind.\n{rest}")
    running, main = daemon(), page.locator("main")
    agents.write("shop.yaml", f"instructions: Rude.\n{rest}")
    wait_for(lambda: running.status("shop")["rollout"])
    sides, visitors = set(), 0
    while len(sides) < 2:
        visitors += 1
        sides.add("Rude." in running.say("shop", "Hello", f"visitor-{visitors}"))

    sign_in(page, running)
    expect(main).to_contain_text("1 in need of attention")
    expect(page.locator(".trouble")).to_contain_text("The rollout has no verdict and is overdue.")
    visit(page, "agents/shop/rollout", ".metric")
    expect(main).to_contain_text(re.compile("It was due at .*, so it waits for a person"))
    expect(page.locator(".metric", has_text="Judge").locator(".figure")).to_have_text(["100%", "0%"])
    page.set_viewport_size({"width": 360, "height": 700})
    assert overflow(page) == 0


def test_configuration_and_history_name_each_side(agents, daemon, page):
    agents.write("shop.yaml", "instructions: Kind.\nrollout: {}\n")
    running, main = daemon(), page.locator("main")
    agents.write("shop.yaml", "instructions: Rude.\nrollout: {}\n")
    wait_for(lambda: running.status("shop")["rollout"])
    sign_in(page, running)
    visit(page, "agents/shop/config", "dl.config")
    expect(page.locator("section", has_text="Stable side")).to_contain_text(re.compile("90% of .*Kind"))
    expect(page.locator("section", has_text="Candidate")).to_contain_text(re.compile("10% of .*Rude"))

    running.http.post("/api/agents/shop/rollout/abort").raise_for_status()
    expect(main).to_contain_text("Held since an abort: instructions")
    expect(main).to_contain_text(re.compile("What everyone gets.*Kind"))
    expect(main).not_to_contain_text("Rude.")
    visit(page, "agents/shop/history", ".timeline")
    entries = page.locator(".timeline > li")
    expect(entries.nth(1)).to_contain_text(re.compile("For the candidate's share.*Kind.*Rude"))
    expect(entries.locator(".badge", has_text="serving")).to_have_count(1)
    expect(entries.last).to_contain_text("serving")
