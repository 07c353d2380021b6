"""`hand_off`: the agent leaves a conversation to a person."""

from agentsd.conversation.slack_thread import SlackThread
from agentsd.errors import Reason, Refusal
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.telemetry.events import Event
from agentsd.util.text import for_terminal, one_line, well_formed

_DONE = "A person has been asked, and will answer the further messages here."


class _Reason(Arguments):
    reason: str = ""


async def _hand_off(caller: Caller, given: _Reason) -> str:
    services, turn = caller.services, caller.turn
    if not (turn and turn.conversation) or turn.request.is_from_runtime:
        raise Refusal(Reason.NOT_ALLOWED, "nobody was asked: there is no conversation with a user to take over")
    if services.operations:  # In a rehearsal, nobody is asked.
        agent, conversation = await services.store.conversations.asked_in(caller.handle.name, turn.conversation)
        if SlackThread.of(conversation):  # Only a delegate gets here. No person could answer, so it would stay silent.
            raise Refusal(Reason.NOT_ALLOWED, "nobody was asked: a Slack thread can't be taken over")
        reason = for_terminal(one_line(well_formed(services.governor.scrub(given.reason)), 500))
        if await services.store.handoffs.begin(agent, conversation, reason=reason):
            where = {"conversation": conversation, "turn": turn.id}
            message = "a conversation waits for a person"
            services.governor.events.publish(Event(agent, "handed_off", message, caller.revision.commit, where))
    return _DONE


HAND_OFF = MetaTool(
    "hand_off",
    "Leave this conversation to a person of the team, when the user asks for one or you can't help. Give the reason.",
    _Reason,
    _hand_off,
    section="handoff",
    needs_open_mode=False,
)
