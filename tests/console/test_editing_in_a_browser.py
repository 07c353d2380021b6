"""Someone who does not use git edits, tries, proposes and releases a change, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from evals.desk import LESSONS, Desk
from support.browser import HTML, button, overflow, visit
from support.directory import OPEN, Directory, call, modify
from support.forge import Forge
from support.provider import Answer
from support.waiting import wait_for

pytestmark = pytest.mark.slow

RETURNS = "help/returns.md"
PAGE = "# Returns\n\nYou can return an item within 14 days.\n\n<!-- Ask legal first. -->\nPostage is free.\n"
SEARCH = call("search_knowledge", query="return an item")
ROLLOUT = "rollout: {steps: [50], score_after: 0}\n"


@pytest.fixture
def files(provider):
    """An agent with prompts, cases and help pages. Asked about returns, its model reads out what a search finds."""
    desk = Desk(provider)

    def respond(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return Answer(re.search(r"You can return[^.]*\.", last["content"])[0])
        if "return" in last["content"]:
            return desk.respond({**body, "messages": [{"role": "user", "content": SEARCH}]})
        return desk.respond(body)

    provider.respond = respond
    agent = desk.files("knows 0-1", more="knowledge: help\n" + ROLLOUT, cases=10)
    return agent | {RETURNS: PAGE, "help/shipping.md": "# Shipping\n\nParcels take a week.\n"}


def write(directory, files):
    for path, text in files.items():
        directory.write(path, text)


class Person:
    """Signs in with a named token, in place of whoever was signed in."""

    def __init__(self, page, running, name, role):
        self.page, self.url, self.name = page, running.url, name
        self.token = running.http.post("/api/tokens", json={"name": name, "role": role}).json()["token"]

    def arrives(self, place, landmark):
        page = self.page
        if page.url == "about:blank":
            page.goto(self.url)
        elif not page.get_by_label("Token").is_visible():
            button(page, "Sign out").click()
        page.get_by_label("Token").fill(self.token)
        button(page, "Sign in").click()
        expect(page.locator("#who")).to_contain_text(self.name)
        visit(page, place, landmark)


def open_file(page, path):
    visit(page, f"agents/bot/files/{path.replace('/', '%2F')}", f"h1:has-text('{path}')")
    return page.get_by_label(f"Text of {path}")


def replace_in(page, path, old, new):
    box = open_file(page, path)
    box.fill(box.input_value().replace(old, new))


def propose(page, reason):
    visit(page, "agents/bot/draft", ".draft-proposal")
    page.get_by_label("Why is this change needed?").fill(reason)
    button(page, "Propose").click()
    expect(page.locator(".draft-proposal")).to_contain_text("Proposed. It waits for approval")


def confirm(page, verb):
    button(page.locator("main"), verb).click()
    button(page.get_by_role("dialog"), verb).click()


@pytest.mark.parametrize("place", ["at the root", "inside a larger repository", "following a remote"])
def test_an_editor_mends_a_page_and_a_prompt_and_an_approver_releases_them(place, files, daemon, page, tmp_path):
    forge = Forge(tmp_path) if place == "following a remote" else None
    if forge:
        forge.push(files)
        running = daemon("--follow", forge.url, directory=tmp_path / "clone")
    else:
        project = Directory(tmp_path / "project").init()
        agents = project if place == "at the root" else Directory(project / "ops/agents")
        write(agents, files)
        project.commit()
        running = daemon(directory=agents)
    first = running.status("bot")["commit"]
    main, dialog = page.locator("main"), page.get_by_role("dialog")
    edith, alex = Person(page, running, "edith", "editor"), Person(page, running, "alex", "approver")

    edith.arrives("agents/bot/files", ".rows")
    page.get_by_role("searchbox").fill("within 14 days")
    expect(main.locator(".rows a")).to_have_text([RETURNS])
    main.locator(".rows a").click()
    expect(page.get_by_label(f"Text of {RETURNS}")).to_be_focused()
    page.keyboard.type("within 30 days")  # The words that she sought are selected.
    replace_in(page, LESSONS, "0-1", "0-9")
    page.reload()
    page.get_by_role("link", name="Try and propose").click()
    expect(main.locator("del, ins")).to_have_text(["14", "30", "1", "9"])

    page.get_by_label("Message").fill("Can I return it?")
    page.get_by_label("Message").press("Enter")
    button(page, "Compare with today's reply").click()
    expect(main.locator(".assistant .markdown")).to_contain_text(["within 30 days", "within 14 days"])
    button(page, "Check the draft").click()
    expect(main.locator(".evidence")).to_contain_text("10 of 10 cases pass, and 2 did before")
    propose(page, f"The law changed {HTML}")
    visit(page, "waiting", ".proposal")
    expect(main.get_by_role("button")).to_have_text(["Withdraw"])
    assert "14 days" in running.say("bot", "Can I return it?")

    alex.arrives("waiting", ".proposal")
    expect(main.locator(".proposal")).to_contain_text(re.compile(f"proposed by edith.*changed {HTML[:10]}", re.DOTALL))
    assert sorted(main.locator(".proposal ins").all_inner_texts()) == ["30", "9"]
    expect(main.locator(".evidence")).to_contain_text("10 of 10 cases pass")
    page.get_by_role("link", name="Try it").click()
    page.get_by_label("Message", exact=True).fill("Can I return it?")
    page.get_by_label("Message", exact=True).press("Enter")
    expect(main.locator(".assistant .markdown").last).to_contain_text("within 30 days")
    visit(page, "waiting", ".proposal")
    button(main, "Approve").click()
    expect(dialog).to_contain_text("50% of the customers of bot get it first")
    button(dialog, "Approve").click()
    mended = PAGE.replace("14", "30")
    if forge:
        expect(dialog).to_contain_text("A branch waits to be merged")
        branch = re.search(r"agentsd/[\w/-]+", dialog.inner_text())[0]
        assert forge.read(RETURNS, branch) == mended.strip() and running.status("bot")["rollout"] is None
        button(dialog, "Close").click()
        forge.check_out(branch)
        forge.person.git("push", "--quiet", "origin", "HEAD:main")
        running.http.post("/api/sync").raise_for_status()
    else:
        expect(main).to_contain_text("Nothing waits for a person.")
        assert (agents.read(RETURNS), project.git("log", "-1", "--format=%an")) == (mended, "edith")
    wait_for(lambda: running.status("bot")["rollout"])
    replies, visitors = set(), 0
    while len(replies) < 2:
        visitors += 1
        replies.add(running.say("bot", "Can I return it?", f"visitor-{visitors}"))

    edith.arrives("agents/bot/draft", "text=Your last proposal was approved")
    expect(main).to_contain_text("You have no draft.")

    Person(page, running, "ada", "admin").arrives("agents/bot/rollout", "text=Finish")
    confirm(page, "Finish")
    wait_for(lambda: running.status("bot")["rollout"] is None)
    assert "30 days" in running.say("bot", "Can I return it?", "after the rollout")
    visit(page, f"agents/bot/commits/{first}", "text=Roll back to this")
    button(main, "Roll back to this").click()
    button(dialog, "Roll back").click()
    expect(dialog).to_have_count(0)
    assert "14 days" in running.say("bot", "Can I return it?", "after the rollback")
    expect(open_file(page, RETURNS)).to_have_value(PAGE)
    if forge:  # The branch still has the edit, so each value is from an earlier commit.
        assert {each["commit"] for each in running.get("/api/agents/bot/fields")} == {running.status("bot")["pinned"]}


def test_it_all_works_with_the_keyboard_alone_on_a_narrow_screen(files, agents, daemon, page):
    write(agents, files)
    running, keys = daemon(), page.keyboard
    page.set_viewport_size({"width": 390, "height": 800})

    def reach(target):
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("element => element === document.activeElement"):
                break
            keys.press("Tab")
        expect(target).to_be_focused()
        assert not overflow(page)

    def press(name, role="button", within=page):
        reach(within.get_by_role(role, name=name, exact=True))
        keys.press("Enter")

    def enter(label, text):
        reach(page.get_by_label(label))
        keys.type(text)

    Person(page, running, "edith", "editor").arrives("agents/bot", ".tabs")
    press("Pages and prompts", "link")
    press("Add a help page")
    enter("Title of the page", "Gift cards\n")
    enter("Text of help/gift-cards.md", "They never expire.")
    press("All pages and prompts", "link")
    press("help/shipping.md", "link")
    press("Remove this page")
    press("Try and propose", "link")
    enter("Message", "question 1?\n")
    expect(page.get_by_role("log")).to_contain_text("Answer-1")
    press("Check the draft")
    expect(page.locator(".draft-check")).to_contain_text("It can be proposed")
    enter("Why is this change needed?", "We sell cards now.\n")
    press("Waiting", "link", page.locator(".draft-proposal"))

    Person(page, running, "alex", "approver").arrives("waiting", ".proposal")
    press("Approve")
    press("Approve", within=page.get_by_role("dialog"))
    expect(page.get_by_text("Nothing waits for a person.")).to_be_visible()
    assert agents.read("help/gift-cards.md") == "# Gift cards\n\nThey never expire."
    assert not (agents / "help/shipping.md").exists()


def test_two_editors_and_a_commit_never_overwrite_each_other(files, agents, daemon, page):
    write(agents, files | {RETURNS: PAGE.replace("\n", "\r\n").encode()})
    running, main, dialog = daemon(), page.locator("main"), page.get_by_role("dialog")
    edith, emil = (Person(page, running, name, "editor") for name in ("edith", "emil"))

    def decide(author, verb, **body):
        [found] = [each for each in running.get("/api/proposals") if each["author"] == author]
        running.http.post(f"/api/proposals/{found['id']}/{verb}", json=body).raise_for_status()

    edith.arrives("agents/bot/files", ".rows")
    replace_in(page, RETURNS, "14 days", "30 days")
    propose(page, "The law changed.")
    emil.arrives("agents/bot/draft", "text=You have no draft.")
    replace_in(page, RETURNS, "is free", "costs 3 euros")
    propose(page, "Postage went up.")
    decide("edith", "approve")
    expect(main).to_contain_text("Your proposal is out of date")
    expect(main.locator(".collision ins")).to_have_text(["30", "costs 3 euros"])
    button(page, "Keep both").click()
    propose(page, "Postage went up.")
    wait_for(lambda: len(running.get("/api/proposals")) == 1)
    decide("emil", "reject", reason="It is 4.")
    expect(main).to_contain_text(re.compile("not accepted.*It is 4.", re.DOTALL))

    page.evaluate("localStorage.setItem('agentsd-pass', 'one that has ended')")
    expect(page.get_by_label("Token")).to_be_visible()
    emil.arrives("agents/bot/draft", ".draft-change")
    replace_in(page, RETURNS, "3 euros", "4 euros")
    agents.write(RETURNS, (agents / RETURNS).read_bytes().replace(b"is free", b"is on us"))
    expect(main.locator(".collision")).to_contain_text("can't be combined")
    expect(page.get_by_label(f"Text of {RETURNS}")).to_have_value(re.compile("4 euros"))
    button(main, "Keep mine").click()
    expect(dialog.locator("del")).to_have_text(["is on us"])
    button(dialog, "Keep mine").click()
    propose(page, "Postage went up.")
    decide("emil", "approve")
    expect(main).to_contain_text("You have no draft.")
    both = PAGE.replace("14", "30").replace("is free", "costs 4 euros")
    assert (agents / RETURNS).read_bytes() == both.replace("\n", "\r\n").encode()


def test_a_draft_that_fails_or_is_withdrawn_is_kept(agents, daemon, page):
    check = "checks: {brief: {say: Hello, expect: {contains: terse}}}\n"
    agents.write("bot.yaml", f"# Ours.\ninstructions: Be terse.\nusers: {{}}\n{check}")
    running, main = daemon(), page.locator("main")
    Person(page, running, "edith", "editor").arrives("agents/bot/files/instructions", "textarea")
    page.get_by_label("Text of Instructions").fill("Be wordy.")
    visit(page, "agents/bot/draft", ".draft-chat")
    page.get_by_label("Speak as").fill("ana")
    page.get_by_label("Message").fill("Hello")
    button(page, "Send").click()
    expect(page.get_by_role("log")).to_contain_text("Be wordy.")
    button(page, "Check the draft").click()
    expect(main).to_contain_text("It can't be proposed as it is")
    page.get_by_label("Why is this change needed?").fill("It is curt.")
    button(page, "Propose").click()
    expect(main.locator(".draft-proposal .problem")).to_contain_text("terse")

    other_tab = page.context.new_page()
    other_tab.goto(f"{running.url}/#/agents/bot/files/instructions")
    other_tab.get_by_label("Text of Instructions").fill("Be terse, and kind.")
    other_tab.close()
    expect(main).to_contain_text("With an earlier version of your draft")
    expect(main).to_contain_text("Your draft has changed since it was checked.")
    running.say("bot", "Hello", user="ana")
    running.http.delete("/api/users/ana").raise_for_status()
    expect(page.get_by_role("log")).to_be_empty()

    propose(page, "It is curt.")
    visit(page, "waiting", ".proposal")
    confirm(page, "Withdraw")
    expect(main).to_contain_text("Withdrawn by edith")
    visit(page, "agents/bot/draft", "text=You have withdrawn your proposal")
    expect(main.locator(".added")).to_have_text("Be terse, and kind.")
    button(page, "Discard the draft").click()
    button(page.get_by_role("dialog"), "Discard").click()
    expect(main).to_contain_text("You have no draft.")


def test_a_viewer_reads_the_page_and_the_file_that_a_pinned_agent_has(agents, daemon, page):
    write(agents, dict.fromkeys(("bot.yaml", "other.yaml"), "instructions_file: shared.md\nknowledge: help\n"))
    write(agents, {"shared.md": "Old.", RETURNS: PAGE})
    running = daemon()
    first = running.status("bot")["commit"]
    agents.write("shared.md", "New.")
    wait_for(lambda: "New." in running.say("bot", "Hello"))
    running.http.post("/api/agents/bot/rollback", json={"to": first}).raise_for_status()

    Person(page, running, "vera", "viewer").arrives("agents/bot/config", "text=Pinned by a rollback")
    expect(page.locator(".config > div", has_text="Old.")).to_contain_text("From .pins/bot/shared.md")
    visit(page, "agents/bot/tools", "text=Knowledge")
    page.get_by_role("link", name=RETURNS).click()
    box = page.get_by_label(f"Text of {RETURNS}")
    expect(box).to_have_value(PAGE)
    expect(box).not_to_be_editable()
    expect(page.locator("main").get_by_role("button")).to_have_count(0)


@pytest.mark.parametrize(("rollout", "said"), [(ROLLOUT, "50% of the customers"), ("", "All customers")])
def test_approve_says_who_gets_an_agents_own_change(rollout, said, agents, daemon, page):
    agents.write("bot.yaml", OPEN + "  require_approval: true\n" + rollout)
    running = daemon()
    running.say("bot", modify("Be kind."))
    Person(page, running, "alex", "approver").arrives("waiting", ".proposal")
    button(page, "Approve").click()
    expect(page.get_by_role("dialog")).to_contain_text(said)
