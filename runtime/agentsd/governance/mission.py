"""An agent's mission, which its model judges every few turns."""

from functools import partial
from typing import Any

from agentsd.agent.judge import judge
from agentsd.agent.revision import Revision
from agentsd.changes.slot import Slot
from agentsd.config.governance_schema import MissionConfig
from agentsd.config.overlay import digest
from agentsd.errors import Overloaded, TurnError
from agentsd.events import Event, Events
from agentsd.governance.budget import Budget
from agentsd.store.store import Store

_JUDGED_MESSAGES = 40


def statement(mission: MissionConfig) -> str:
    criteria = mission.success_criteria
    listed = "".join(f"\n- {each}" for each in ([criteria] if isinstance(criteria, str) else criteria) if each)
    return mission.objective + (f"\nIt is met when:{listed}" if listed else "")


class Missions:
    def __init__(self, store: Store, events: Events) -> None:
        self._store, self._events = store, events

    def report(self, slot: Slot) -> dict[str, Any] | None:
        mission = slot.accepted.spec.base.mission if slot.accepted else None
        if mission is None:
            return None
        progress = self._progress(slot.name, mission)
        return {**mission.model_dump(), **{key: progress[key] for key in ("turns", "met", "reason")}}

    def is_met(self, slot: Slot) -> bool:
        """A child works for its parent's mission."""
        report = self.report(slot.parent or slot)
        return bool(report and report["met"])

    async def reopen(self, slot: Slot) -> None:
        await self._store.standing.put(slot.name, "mission", None)

    async def after_turn(self, slot: Slot, revision: Revision, conversation: str) -> None:
        mission, standing = revision.config.mission, self._store.standing
        if mission is None or (progress := self._progress(slot.name, mission))["met"]:
            return
        await standing.put(slot.name, "mission", {**progress, "turns": progress["turns"] + 1})
        if (progress["turns"] + 1) % mission.evaluate_every:
            return
        messages = await self._store.conversations.tail(slot.name, conversation, _JUDGED_MESSAGES)
        ask = partial(Budget(self._store.spending, slot).ask, revision.kit.model)
        try:
            verdict = await judge(ask, statement(mission), messages)
            met, kind, reason = verdict.met, "mission_met" if verdict.met else "mission_judged", verdict.reason
        except (TurnError, Overloaded) as error:
            met, kind, reason = False, "mission_judged", f"could not judge: {error}"
        current = slot.accepted.spec.base.mission if slot.accepted else None
        if current and statement(current) == statement(mission) and not self.is_met(slot):
            await standing.put(
                slot.name, "mission", {**self._progress(slot.name, mission), "met": met, "reason": reason}
            )
            self._events.publish(Event(slot.name, kind, reason, revision.commit, {"conversation": conversation}))

    def _progress(self, agent: str, mission: MissionConfig) -> dict[str, Any]:
        """A mission that a person has reworded begins afresh."""
        fresh = {"of": digest(statement(mission)), "turns": 0, "met": False, "reason": None}
        stored = self._store.standing.get(agent, "mission")
        return stored if stored and stored["of"] == fresh["of"] else fresh
