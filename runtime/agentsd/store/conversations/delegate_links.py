"""Links the conversations in which delegates answer to the one that has asked them."""

import re

from sqlalchemy import Connection, select

from agentsd.store.tables import conversations, is_named


def linked_name(caller: int) -> str:
    """The name of the conversation in which delegates answer for the one in row `caller`, whatever is renamed."""
    return f"delegate:{caller}"


def row_of_caller(name: str) -> int | None:
    """The row that `linked_name` made this name from, or None for any other name."""
    found = re.fullmatch(r"delegate:([0-9]{1,18})", name)
    return int(found[1]) if found else None


def read_linked(db: Connection, agent: str, name: str) -> tuple[str | None, list[str]]:
    """The name of the delegates' conversations for this one, or None if it is not stored, and those delegates."""
    row = db.scalar(select(conversations.c.id).where(is_named(agent, name)))
    if row is None:
        return None, []
    link = linked_name(row)
    return link, list(db.scalars(select(conversations.c.agent).where(conversations.c.name == link)))


def read_first_caller(db: Connection, agent: str, name: str) -> tuple[str, str]:
    """The agent and conversation for which a delegate's conversation answers, through any chain of delegates."""
    found = agent, name
    seen = set()
    while (row := row_of_caller(found[1])) is not None and row not in seen:
        seen.add(row)
        caller = db.execute(select(conversations).where(conversations.c.id == row)).first()
        found = (caller.agent, caller.name) if caller else found
    return found
