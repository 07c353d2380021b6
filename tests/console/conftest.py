import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from support.waiting import PATIENCE

CHROMIUM = shutil.which("chromium")
WATCH_POLICY = "addEventListener('securitypolicyviolation', (event) => reportError(new Error(event.violatedDirective)))"


@pytest.fixture
def hold():
    """An event that holds a model's answer back, until the test sets it or ends."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def page():
    """Fails the test on any uncaught error or breach of the content security policy."""
    if not CHROMIUM:
        pytest.skip("needs `chromium` on the PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    faults = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        context = browser.new_context()
        context.add_init_script(WATCH_POLICY)
        context.on("weberror", lambda fault: faults.append(str(fault.error)))
        yield context.new_page()
    assert not faults
