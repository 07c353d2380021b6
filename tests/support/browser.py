"""What the tests of the console do in a browser."""

from playwright.sync_api import expect

HTML = "<img src=x onerror=alert(1)><b>bold</b>"


def sign_in(page, running):
    page.goto(running.command("console", check=True).stdout.strip())
    expect(page.get_by_role("heading", name="Agents")).to_be_visible()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def visit(page, place, landmark):
    page.evaluate("place => { location.hash = place }", f"#/{place}")
    expect(page.locator(landmark).first).to_be_visible()


def write(page, text):
    page.get_by_label("Message", exact=True).fill(text)


def send(page, text):
    write(page, text)
    page.keyboard.press("Enter")


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")
