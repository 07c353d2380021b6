"""The stored states of a conversation's graph. They are written with its messages, and deleted with it."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from agentsd.conversation.graph_state import GraphState, StoredState
from agentsd.store.tables import conversations, graph_states, messages

_row = graph_states.c
_newest_first = (
    select(_row.turn, _row.body, messages.c.retracted)
    .join(conversations, conversations.c.id == _row.conversation)
    .join(messages, (messages.c.conversation == _row.conversation) & (messages.c.seq == _row.seq))
    .where(conversations.c.agent == bindparam("agent"), conversations.c.name == bindparam("name"))
    .order_by(_row.seq.desc())
)
_add = insert(graph_states)
_of_conversation = delete(graph_states).where(_row.conversation == bindparam("row"))
_superseded = _of_conversation.where(_row.turn != bindparam("follows"))


class StateRow(NamedTuple):
    """A state as it is stored."""

    turn: str | None
    body: str
    retracted: bool | None = None  # of its message


def read_rows(db: Connection, agent: str, name: str) -> list[StateRow]:
    """A conversation's states, newest first. There are two at most."""
    return [StateRow(*row) for row in db.execute(_newest_first, {"agent": agent, "name": name})]


def as_states(rows: Sequence[StateRow]) -> list[StoredState]:
    """The states in these rows. Blocks for a large one."""
    return [StoredState(GraphState.from_json(row.body), bool(row.retracted)) for row in rows]


def rows_after(rows: Sequence[StateRow], state: GraphState) -> list[StateRow]:
    """What `write_state` makes of a conversation's rows."""
    return [StateRow(state.turn, state.as_json()), *(row for row in rows if row.turn == state.follows)]


def write_state(db: Connection, conversation: int, seq: int, commit: str, state: GraphState) -> None:
    """Stores a turn's state, and keeps only the one that it follows. Works within the caller's transaction."""
    db.execute(_superseded, {"row": conversation, "follows": state.follows or ""})
    row = {"conversation": conversation, "turn": state.turn, "seq": seq, "commit": commit, "body": state.as_json()}
    db.execute(_add, row)


def drop_states(db: Connection, conversation: int) -> None:
    """Deletes a conversation's states, within the caller's transaction."""
    db.execute(_of_conversation, {"row": conversation})
