"""`SlackOutbox`: stores each reply that belongs in Slack, and posts it with buttons for the calls that wait."""

import json
from dataclasses import dataclass, replace
from typing import Any

from agentsd.config.variables import Environment
from agentsd.conversation.message import Message
from agentsd.conversation.reply import Reply
from agentsd.conversation.request import Origin, TurnRequest
from agentsd.conversation.slack_thread import SlackThread
from agentsd.errors import Unavailable
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.store.calls import StoredCall
from agentsd.store.conversations.owner import Owner
from agentsd.store.inbox import Firing
from agentsd.store.store import Store
from agentsd.telemetry.events import Event, Events
from agentsd.triggers.active import ActiveTrigger
from agentsd.triggers.notify import as_plain_text
from agentsd.triggers.service import Triggers
from agentsd.triggers.slack.posting import post_once
from agentsd.triggers.slack.work import APPROVE, REJECT, SlackWork

_MESSAGE_CHARS = 3900  # Slack asks for under 4,000, and cuts at 40,000, which escaping can't reach from here.
_SECTION_CHARS = 3000
_QUIET = {"link_names": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


@dataclass(eq=False, repr=False)
class SlackOutbox:
    """Posts are work in the inbox, so they outlast a crash, and a turn that is attempted twice is posted once."""

    store: Store
    registry: Registry
    triggers: Triggers
    environment: Environment
    events: Events

    async def on_reply(self, handle: AgentHandle, request: TurnRequest, reply: Reply, channel: str | None) -> None:
        """Stores the post for a delivery's reply, if it has a thread, or a `channel` in which to begin one."""
        agent, thread = handle.name, SlackThread.of(request.conversation) if request.origin is Origin.CHAT else None
        if request.call and request.is_from_runtime:
            thread = SlackThread.of(await self.store.inbox.noted(agent, f"call:{request.call}"))
        elif channel and (channel := self.environment.expand(channel).strip()):
            configs = handle.serving().config.triggers.items()
            thread = next((SlackThread(name, channel, "") for name, each in configs if each.type == "slack"), None)
        if thread is None:
            return
        if self.registry.find(agent) is None:
            raise Unavailable(f"{agent} has been renamed or removed")
        if (name := serving_trigger(handle, thread.trigger)) is None:
            why, data = "the trigger was removed, so a reply was not posted", {"trigger": thread.trigger}
            self.events.publish(Event(agent, "notify_failed", f"{thread.trigger}: {why}", data=data))
            return
        if (active := self.triggers.find(agent, name)) is None:
            raise Unavailable(f"the trigger {name} of {agent} has yet to start")
        work = SlackWork("post", thread.channel, thread.ts, request.user and request.user.id)
        answer = replace(work, reply=reply.id, commit=reply.commit, source=request.conversation)
        await self.triggers.accept_slack(active, (answer, request.key or reply.id, _with_notes(reply, request)))
        for each in reply.waiting:
            if each["kind"] == "confirmation":
                question = _question("Whoever asked must confirm", each["tool"], _as_text(each["arguments"]))
                await self._ask(active, replace(work, call=each["id"]), question)

    async def post(self, active: ActiveTrigger, firing: Firing, work: SlackWork) -> None:
        """Posts a stored text, but no part that an earlier attempt has posted. Raises `SlackFailure`."""
        agent, inbox, thread = active.handle.name, self.store.inbox, SlackThread(active.name, work.channel, work.ts)
        if work.call:
            await inbox.note(agent, f"call:{work.call}", thread.conversation)
        for start in range(0, len(firing.text) if firing.text.strip() else 0, _MESSAGE_CHARS):
            content = _content(firing.text[start : start + _MESSAGE_CHARS], work) | _QUIET
            place = await post_once(inbox, active, self.environment, f"{firing.request_key}:{start}", thread, content)
            if work.reply:
                await inbox.note(agent, f"reply:{place}", work.reply)
            if not thread.ts:
                thread = SlackThread(active.name, *place.split(":"))
                await self._begin_conversation(agent, thread, firing.text, work)
        if work.source and thread.ts:
            await self._ask_approvers(active, thread, work, firing.created)

    async def _begin_conversation(self, agent: str, thread: SlackThread, text: str, work: SlackWork) -> None:
        """The people in a thread get the trigger's reply, and nothing else of its conversation."""
        log, attributions, turn = self.store.conversations, self.store.attributions, work.reply or ""
        if not thread.is_direct and await log.owner(agent, thread.conversation) is None:
            await attributions.note_quotes(agent, thread.conversation, turn, await attributions.quoted_in(turn))
            first = Message("assistant", text, commit=work.commit, turn=turn)
            await log.append(agent, thread.conversation, [first], owner=Owner(is_shared=True))

    async def _ask_approvers(self, active: ActiveTrigger, thread: SlackThread, posted: SlackWork, until: float) -> None:
        """Asks about a thread's calls. Of a trigger's conversation, which has other turns, only about this reply's."""
        agent, source = active.handle.name, posted.source
        for call in await self.store.calls.unsettled():
            is_its_own = call.created <= until if call.depth else call.turn == posted.reply
            if (
                (call.state, call.approver) == ("pending", "operator")
                and (is_its_own or source == thread.conversation)
                and await self.store.conversations.asked_in(call.agent, call.conversation) == (agent, source)
                and await self.store.inbox.noted(agent, f"call:{call.id}") is None
            ):
                work = SlackWork("post", thread.channel, thread.ts, call.user, call.id)
                await self._ask(active, work, _for_approvers(call) if active.config.approvers else None)
                await self.store.inbox.note(agent, f"call:{call.id}", thread.conversation)

    async def _ask(self, active: ActiveTrigger, work: SlackWork, question: str | None) -> None:
        text = question or f"The call {work.call} waits for a decision, which can't be made in Slack."
        await self.triggers.accept_slack(active, (replace(work, has_buttons=bool(question)), f"ask:{work.call}", text))


def serving_trigger(handle: AgentHandle, name: str) -> str | None:
    """The Slack trigger that does the work of this one: itself, or after a rename the only one that the agent has."""
    names = [each for each, config in handle.serving().config.triggers.items() if config.type == "slack"]
    return name if name in names else names[0] if len(names) == 1 else None


def _with_notes(reply: Reply, request: TurnRequest) -> str:
    """A reply's text, and what its readers could not tell from that."""
    notes = {
        "(The reply was cut off at its limit on length.)": reply.cut_off,
        "(The model refused to answer.)": reply.refused,
        "(The reply was empty.)": not (reply.text.strip() or reply.waiting or reply.refused),
        "(This question can't be answered here: the thread is a new conversation.)": reply.paused
        and request.is_from_runtime,
    }
    return "\n\n".join(filter(None, [reply.text, *(note for note, applies in notes.items() if applies)]))


def _for_approvers(call: StoredCall) -> str | None:
    return _question("An approver must decide on", call.tool, call.as_dict()["arguments_text"])


def _as_text(arguments: dict[str, Any]) -> str:
    return json.dumps(arguments, ensure_ascii=False, indent=2)


def _question(who: str, tool: str, arguments: str) -> str | None:
    """None if it does not fit into a block, since nobody should approve what they can't read whole."""
    text = f"{who} a call of {tool}:\n{arguments}"
    return text if len(as_plain_text(text, "", "slack")) <= _SECTION_CHARS else None


def _content(text: str, work: SlackWork) -> dict[str, Any]:
    escaped = as_plain_text(text, "", "slack")
    if not work.has_buttons:
        return {"text": escaped}
    buttons = [
        {"type": "button", "text": {"type": "plain_text", "text": label}, "action_id": action, "value": work.call}
        for label, action in (("Approve", APPROVE), ("Reject", REJECT))
    ]
    section = {"type": "section", "text": {"type": "plain_text", "text": escaped, "emoji": False}}
    return {"text": escaped, "blocks": [section, {"type": "actions", "elements": buttons}]}
