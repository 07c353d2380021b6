"""What a page's edit takes back, and what it keeps."""

import base64

import pytest

from support.provider import Answer
from web.shop import TRACK, events_in, said

pytestmark = pytest.mark.slow
PNG = "data:image/png;base64,iVBORw0KGgo="
INVOICE = {
    "type": "file",
    "filename": "invoice.txt",
    "url": "data:text/plain;base64," + base64.b64encode(b"Total: 42 euros").decode(),
}


def state_after(response):
    """What an AG-UI client, whose state was empty, has once it has read this."""
    patches = (patch for each in events_in(response) if each["type"] == "STATE_DELTA" for patch in each["delta"])
    return {patch["path"].removeprefix("/"): patch["value"] for patch in patches}


@pytest.mark.parametrize("last", ["Hello", TRACK])
async def test_a_new_id_edits_only_a_message_that_the_page_has_had(open_for, shop, last):
    ann, first = await open_for(), said("Hi", "first")
    stale = state_after(await ann.ag_ui(first, state={}))
    await ann.ag_ui(first, said(last, "other-tab"), state=stale)
    fresh = state_after(await ann.ag_ui(first, said("Still there?", "stale-tab"), state=stale))
    assert [text for role, text in shop.prompt if role == "user"] == ["Hi", last, "Still there?"]
    await ann.ag_ui(first, said("Anyone?", "edit"), state=fresh)
    assert [text for role, text in shop.prompt if role == "user"] == ["Hi", last, "Anyone?"]


@pytest.mark.parametrize("protocol", ["ai-sdk", "ag-ui"])
async def test_after_a_reload_a_message_keeps_the_attachments_that_it_still_names(open_for, provider, protocol):
    ann, first = await open_for(), said("Hi", "first")
    await ann.ai_sdk(first)
    await ann.ai_sdk(said("Why?") | {"parts": [*said("Why?")["parts"], INVOICE, {"type": "file", "url": PNG}]})

    async def sent_again(change, new_id):
        page = await ann.seen(format=protocol)
        asked = page["messages"][-2]
        text = change(asked.get("content") or asked["parts"][0]["text"])
        assert "42 euros" not in text
        if protocol == "ai-sdk":
            events_in(await ann.ai_sdk(said(text, asked["id"]), messageId=asked["id"]))
        else:
            events_in(await ann.ag_ui(first, said(text, new_id or asked["id"]), state=page.get("state")))
        *_, message = provider.requests[-1]["messages"]
        assert len(provider.requests[-1]["messages"]) == 4
        return message["content"].partition("\n")[0], message["content"].count("42 euros"), message.get("images")

    provider.respond = lambda _: Answer("I see.")
    assert await sent_again(str, None) == ("Why?", 1, [PNG])
    assert await sent_again(lambda text: text.replace("Why?", "How?") + "[Attached: invoice.txt]", "a") == (
        "How?",
        1,
        [PNG],
    )
    assert await sent_again(lambda _: "Never mind.", "b") == ("Never mind.", 0, None)
