"""Takes feedback on replies, and reports turns and feedback for each commit."""

import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from agentsd.config.overlay import digest
from agentsd.conversation.request import CHAT_PREFIX
from agentsd.errors import InvalidInput, NotFound
from agentsd.registry.registry import Registry
from agentsd.rollouts.sequential_test import Tally, TallyDict
from agentsd.store.feedback import StoredReply
from agentsd.store.store import Store
from agentsd.store.turn_figures import Totals
from agentsd.telemetry.events import Event, Events
from agentsd.util.shapes import TypedDict
from agentsd.util.text import well_formed
from agentsd.util.threads import in_thread

MAX_COMMENT_CHARS = 4000
_WHICH_REPLIES = "a reply is stored if its request names a conversation, and a user's is rated with that `user`"
_COUNTED_TURNS = 20_000


class RatingReceipt(TypedDict):
    """A rating that was stored."""

    id: str
    """The reply's id, as it was given."""
    agent: str
    commit: str
    """The revision that gave the reply."""
    score: float


@dataclass(frozen=True)
class Rater:
    """Who gives feedback."""

    name: str = "operator"
    user: str | None = None
    is_chat: bool = False
    agents: Collection[str] | None = None  # None for all
    holds_token: bool = False  # The token is the user's own, so she reads nothing but her conversations.


@dataclass(frozen=True)
class Ratings:
    """Feedback and statistics."""

    store: Store
    registry: Registry
    events: Events

    async def rate(self, reply_id: str, score: float, comment: str, rater: Rater) -> RatingReceipt:
        """Stores a rating in place of this rater's earlier one. A reply that the rater can't read is not found."""
        if not (isinstance(score, int | float) and 0 <= score <= 1):
            raise InvalidInput("a score is a number from 0 to 1")
        if len(comment) > MAX_COMMENT_CHARS:
            raise InvalidInput(f"a comment is longer than the limit of {MAX_COMMENT_CHARS:,} characters")
        reply = await self.store.feedback.find_reply(reply_id.removeprefix("chatcmpl-").partition("-")[0])
        if reply is None or not self._can_read(rater, reply):
            raise NotFound(f"there is no stored reply {reply_id[:100]!r}; {_WHICH_REPLIES}")
        who = digest([reply.turn, rater.user if reply.owner and rater.user else rater.name])
        await self.store.feedback.put(reply, who, float(score), well_formed(self.events.scrub(comment)))
        data = {"conversation": reply.conversation, "turn": reply.turn, "score": float(score)}
        data |= {"user": reply.owner} if reply.owner else {}
        self.events.publish(Event(reply.agent, "feedback", f"a reply was rated {score:g}", reply.commit, data))
        return {"id": reply_id, "agent": reply.agent, "commit": reply.commit, "score": score}

    def _can_read(self, rater: Rater, reply: StoredReply) -> bool:
        if rater.agents is not None and reply.agent.partition(".")[0] not in rater.agents:
            return False
        if not (rater.is_chat or rater.user):
            return True
        if rater.is_chat and not reply.conversation.startswith(CHAT_PREFIX):
            return False
        if reply.owner is not None or rater.holds_token:
            return reply.owner == (rater.user or "")
        handle = self.registry.find(reply.agent)
        return not (handle and handle.baseline and handle.baseline.spec.base.has_users)


class Latency(TypedDict):
    """Percentiles of the turns' length, in seconds."""

    p50: float
    p95: float


class TokenCounts(TypedDict):
    """The tokens that a model read and wrote."""

    input: int
    output: int


class CommitStats(TypedDict):
    """How the latest turns went on one commit."""

    commit: str
    turns: int
    errors: int
    error_rate: TallyDict
    feedback: TallyDict
    latency: Latency | None
    tokens: TokenCounts
    cost: float | None
    """Null if a turn's cost is unknown."""


class ChangeStats(CommitStats):
    """How the latest turns went on one commit of the agent's log."""

    served_as: list[str]
    """The commits that are counted together, since the agent's files are the same in them."""


async def stats_of(store: Store, agent: str) -> list[CommitStats]:
    """An agent's latest turns and its feedback, for each commit. The one that answered last comes first."""
    totals, ratings = await store.journal.totals(agent, _COUNTED_TURNS), await store.feedback.by_commit(agent)
    return await in_thread(lambda: [_of_commits(each, [each], totals, ratings) for each in {**totals, **ratings}])


async def stats_by_change(
    store: Store, agent: str, listed_as: Callable[[set[str]], Awaitable[dict[str, str]]]
) -> list[ChangeStats]:
    """An agent's latest turns and its feedback. The commits to which `listed_as` gives one name count together."""
    totals, ratings = await store.journal.totals(agent, _COUNTED_TURNS), await store.feedback.by_commit(agent)
    names = await listed_as({*totals, *ratings})
    groups = defaultdict[str, list[str]](list)
    for served in {**totals, **ratings}:
        groups[names[served]].append(served)
    return await in_thread(
        lambda: [{**_of_commits(name, each, totals, ratings), "served_as": each} for name, each in groups.items()]
    )


def _of_commits(
    name: str, commits: Sequence[str], totals: dict[str, Totals], ratings: dict[str, tuple[int, float]]
) -> CommitStats:
    """The figures of some commits together."""
    parts = [totals[each] for each in commits if each in totals]
    rated = [ratings[each] for each in commits if each in ratings]
    turns, errors = sum(each.turns for each in parts), sum(each.errors for each in parts)
    seconds, costs = sorted(chain.from_iterable(each.seconds for each in parts)), [each.cost for each in parts]
    return {
        "commit": name,
        "turns": turns,
        "errors": errors,
        "error_rate": Tally(turns, errors).as_dict(),
        "feedback": Tally(sum(count for count, _ in rated), sum(total for _, total in rated)).as_dict(),
        "latency": {"p50": statistics.median(seconds), "p95": seconds[len(seconds) * 95 // 100]} if seconds else None,
        "tokens": {
            "input": sum(each.input_tokens for each in parts),
            "output": sum(each.output_tokens for each in parts),
        },
        "cost": None if None in costs else round(sum(filter(None, costs)), 9),
    }
