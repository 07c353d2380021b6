"""The stored states of a conversation's graph. They are written with its messages, and deleted with it."""

from sqlalchemy import Connection, bindparam, delete, insert, select

from agentsd.conversation.graph_state import GraphState, StoredState
from agentsd.store.tables import conversations, graph_states, messages

_row = graph_states.c
_newest_first = (
    select(_row.body, messages.c.retracted)
    .join(conversations, conversations.c.id == _row.conversation)
    .join(messages, (messages.c.conversation == _row.conversation) & (messages.c.seq == _row.seq))
    .where(conversations.c.agent == bindparam("agent"), conversations.c.name == bindparam("name"))
    .order_by(_row.seq.desc())
)
_add = insert(graph_states)
_of_conversation = delete(graph_states).where(_row.conversation == bindparam("row"))
_superseded = _of_conversation.where(_row.turn != bindparam("follows"))


def read_states(db: Connection, agent: str, name: str) -> list[StoredState]:
    """A conversation's states, newest first. There are two at most."""
    rows = db.execute(_newest_first, {"agent": agent, "name": name})
    return [StoredState(GraphState.from_json(body), bool(retracted)) for body, retracted in rows]


def write_state(db: Connection, conversation: int, seq: int, commit: str, state: GraphState) -> None:
    """Stores a turn's state, and keeps only the one that it follows. Works within the caller's transaction."""
    db.execute(_superseded, {"row": conversation, "follows": state.follows or ""})
    row = {"conversation": conversation, "turn": state.turn, "seq": seq, "commit": commit, "body": state.as_json()}
    db.execute(_add, row)


def drop_states(db: Connection, conversation: int) -> None:
    """Deletes a conversation's states, within the caller's transaction."""
    db.execute(_of_conversation, {"row": conversation})
