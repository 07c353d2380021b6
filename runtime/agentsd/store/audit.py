"""Which entries of the journal are the audit record, which is kept for good while turns and other traffic roll off.

Nothing that an outsider can cause in bulk belongs here. The rule reads only what every release has stored, so it holds
for old entries too, and in every copy of the database.
"""

import json

from sqlalchemy import ColumnElement, and_, or_

from agentsd.store.tables import journal

_CHANGES = (
    *("reload", "remove", "self_change", "rollback", "promote", "rename", "record", "rotated"),
    *("rollout_began", "rollout_step", "rollout_finished", "rollout_aborted"),
)
"""What changes an agent counts, whoever caused it."""

_ACTS = (
    *("start", "proposed", "proposal_approved", "proposal_rejected", "call_approved", "call_rejected"),
    *("suspended", "resumed", "taken_over", "handed_back"),
    *("sign_in", "token", "exported", "backup", "deleted", "memory_deleted", "erased"),
)
"""These count if `data.by` names someone of the staff, and `data.refused` is not there."""

_NOT_STAFF = ("the user", "retention", "health")

AUDIT_KINDS = frozenset({*_CHANGES, *_ACTS})
"""The kinds of entry that may belong to the audit record."""


def _data_has(key: str, value_begins: str = "") -> ColumnElement[bool]:
    """No text within an entry can pass for a key, since JSON escapes its quotes."""
    return journal.c.body.contains(f'"{key}": {value_begins}', autoescape=True)


_is_by_staff = and_(_data_has("by", '"'), *(~_data_has("by", json.dumps(each)) for each in _NOT_STAFF))
is_audit_entry = or_(journal.c.kind.in_(_CHANGES), and_(journal.c.kind.in_(_ACTS), _is_by_staff, ~_data_has("refused")))
