"""`JournalFilter`: which entries of the journal someone asks for, by time and kind."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Self

from sqlalchemy import ColumnElement, false, or_

from agentsd.errors import InvalidInput
from agentsd.store.audit import is_audit_entry
from agentsd.store.tables import journal, of_family
from agentsd.telemetry.events import KINDS
from agentsd.util.text import did_you_mean
from agentsd.util.times import parse_span

AUDIT = "audit"
"""In place of a kind: every entry of the audit record."""


@dataclass(frozen=True)
class JournalFilter:
    """By default, every entry."""

    since: datetime | None = None
    before: datetime | None = None
    kinds: tuple[str, ...] = ()
    allowed_agents: Collection[str] | None = None  # of a token that is not for all

    @classmethod
    def as_typed(cls, since: str | None, until: str | None, kinds: Iterable[str], zone: tzinfo | None) -> Self:
        """Reads what a person gave. A time without a zone is in `zone`, or else local. Raises `InvalidInput`."""
        try:
            begin = None if since is None else parse_span(since, zone).begin
            end = None if until is None else parse_span(until, zone).end
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        if begin and end and begin > end:
            raise InvalidInput(f"since ({since}) is later than until ({until})")
        return cls(begin, end, tuple(_checked_kind(each) for given in kinds for each in given.split(",")))

    def as_query(self) -> dict[str, str | None]:
        """The times and kinds, as `GET /api/events` takes them. The times have a zone, and do not move."""
        since, until = (each.isoformat() if each else None for each in (self.since, self.before))
        return {"since": since, "until": until, "kind": ",".join(self.kinds) or None}

    def conditions(self) -> list[ColumnElement[bool]]:
        """What an entry must meet."""
        found = []
        if self.allowed_agents is not None:
            found.append(or_(false(), *(of_family(journal, each) for each in self.allowed_agents)))
        if self.since:
            found.append(journal.c.time >= self.since.timestamp())
        if self.before:
            found.append(journal.c.time < self.before.timestamp())
        if self.kinds:
            found.append(or_(journal.c.kind.in_(self.kinds), is_audit_entry if AUDIT in self.kinds else false()))
        return found


def _checked_kind(given: str) -> str:
    kind, known = given.strip().lower().replace("-", "_"), [AUDIT, *KINDS]
    if kind not in known:
        hint = did_you_mean(kind, known) or f"; the kinds are {', '.join(known)}"
        raise InvalidInput(f"{given[:100]!r} is no kind of journal entry{hint}")
    return kind
