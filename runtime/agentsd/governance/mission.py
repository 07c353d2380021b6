"""An agent's mission, which its model judges every few turns."""

from collections.abc import Collection
from functools import partial
from typing import Any, cast

from agentsd.agent.revision import Revision
from agentsd.config.overlay import digest
from agentsd.config.schema.governance import MissionConfig
from agentsd.errors import Overloaded, TurnError
from agentsd.governance.budget import Budget
from agentsd.models.judge import NoVerdict, judge
from agentsd.registry.handle import AgentHandle
from agentsd.store.store import Store
from agentsd.telemetry.events import Event, Events
from agentsd.util.shapes import TypedDict

_JUDGED_MESSAGES = 40


class MissionStatus(TypedDict):
    """A mission and its last judgement."""

    objective: str
    """What the agent is to achieve."""
    success_criteria: str
    """How to tell that it is achieved."""
    evaluate_every: int
    """The answered turns between judgements."""
    turns: int
    """The answered turns that have counted towards it."""
    met: bool
    reason: str | None
    """What the judge said."""


def statement(mission: MissionConfig) -> str:
    """A mission as one text, for the model."""
    criteria = mission.success_criteria
    listed = "".join(f"\n- {each}" for each in ([criteria] if isinstance(criteria, str) else criteria) if each)
    return mission.objective + (f"\nIt is met when:{listed}" if listed else "")


def _mission(handle: AgentHandle) -> MissionConfig | None:
    return handle.baseline.spec.base.mission if handle.baseline else None


class Missions:
    """Keeps each agent's progress towards its mission."""

    def __init__(self, store: Store, events: Events) -> None:
        self._store, self._events = store, events
        self._judging: set[AgentHandle] = set()
        self._latest: dict[AgentHandle, tuple[Revision, str]] = {}

    def report(self, handle: AgentHandle) -> MissionStatus | None:
        """An agent's mission and its last judgement."""
        if (mission := _mission(handle)) is None:
            return None
        progress = self._progress(handle.name, mission)
        return cast(MissionStatus, mission.model_dump() | {key: progress[key] for key in ("turns", "met", "reason")})

    def is_met(self, handle: AgentHandle) -> bool:
        """True if the mission of the agent, or of its parent, was judged to be met."""
        report = self.report(handle.parent or handle)
        return bool(report and report["met"])

    async def reopen(self, handle: AgentHandle) -> None:
        """Forgets the judgements so far."""
        await self._store.agent_state.put(handle.name, "mission", None)

    async def forget(self, conversations: Collection[str]) -> None:
        """Drops the reasons of the judgements that may quote one of these conversations."""
        about = {*map(digest, conversations), None}

        def without_reason(stored: Any) -> Any:
            return stored | {"reason": None} if stored and stored.get("about") in about else stored

        for agent in self._store.agent_state.of_all("mission") if conversations else ():
            await self._store.agent_state.update(agent, "mission", without_reason)

    async def after_turn(self, handle: AgentHandle, revision: Revision, conversation: str) -> None:
        """Counts a turn, and has the mission judged if that is due. Turns that end meanwhile share the next one."""
        if (mission := _mission(handle)) is None or self._progress(handle.name, mission)["met"]:
            return
        await self._update(handle, mission, more_turns=1)
        self._latest[handle] = revision, conversation
        if handle in self._judging:
            return
        self._judging.add(handle)
        try:
            while latest := self._latest.pop(handle, None):
                await self._judge_if_due(handle, *latest)
        finally:
            self._judging.discard(handle)

    async def _judge_if_due(self, handle: AgentHandle, revision: Revision, conversation: str) -> None:
        if (mission := _mission(handle)) is None:
            return
        progress = self._progress(handle.name, mission)
        if progress["met"] or progress["turns"] - progress["judged_at"] < mission.evaluate_every:
            return
        messages = await self._store.conversations.tail(handle.name, conversation, _JUDGED_MESSAGES)
        stable = ((handle.parent or handle).stable_revision or revision).resources
        ask = partial(Budget(self._store.spending, handle).ask, stable.judge or stable.model)
        changes: dict[str, Any] = {"judged_at": progress["turns"]}
        try:
            verdict = await judge(ask, statement(mission), messages)
            message = self._events.scrub(verdict.reason)
            changes |= {"met": verdict.met, "reason": message, "about": digest(conversation)}
        except (TurnError, Overloaded) as error:
            message = f"could not judge: {error}"
            if not isinstance(error, NoVerdict):
                changes = {}  # After an outage the judgement is still due.
        if (current := _mission(handle)) and statement(current) == statement(mission):
            await self._update(handle, mission, **changes)
            kind = "mission_met" if changes.get("met") else "mission_judged"
            data = {"conversation": conversation, "met": changes.get("met")}
            self._events.publish(Event(handle.name, kind, message, revision.commit, data))

    async def _update(self, handle: AgentHandle, mission: MissionConfig, more_turns: int = 0, **changes: Any) -> None:
        def change(stored: Any) -> dict[str, Any]:
            progress = _towards(mission, stored)
            return progress | changes | {"turns": progress["turns"] + more_turns}

        await self._store.agent_state.update(handle.name, "mission", change)

    def _progress(self, agent: str, mission: MissionConfig) -> dict[str, Any]:
        return _towards(mission, self._store.agent_state.get(agent, "mission"))


def _towards(mission: MissionConfig, stored: Any) -> dict[str, Any]:
    """The stored progress towards a mission. One that a person has reworded begins afresh."""
    fresh = {"of": digest(statement(mission)), "turns": 0, "judged_at": 0, "met": False, "reason": None}
    return fresh | stored if stored and stored["of"] == fresh["of"] else fresh
