"""Adds shared conversations, the record of whose words a turn holds, and the outcomes of calls."""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_TOOL_RESULTS = sa.text(
    """SELECT c.agent, c.name, c."user", m.turn, m.body FROM messages m JOIN conversations c ON c.id = m.conversation
    WHERE m.role = 'tool' AND m.turn IS NOT NULL AND m.body LIKE :beginning"""
)
_RATED_QUESTIONS = sa.text(
    """SELECT c.agent, c."user", m.body FROM feedback f JOIN conversations c ON c.id = f.conversation
    JOIN messages m ON m.turn = f.turn WHERE c."user" <> '' AND m.role = 'user' AND f.score < 1"""
)


def upgrade() -> None:
    op.add_column("conversations", sa.Column("shared", sa.Boolean))
    op.add_column("conversations", sa.Column("claimed_after", sa.Integer))
    op.add_column("memories", sa.Column("turn", sa.Text))
    op.create_index("memories_by_turn", "memories", ["turn"])
    op.add_column("calls", sa.Column("decided", sa.Double))
    attributions = op.create_table(
        "attributions",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("user", "turn", "conversation")),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("is_speaker", sa.Boolean, nullable=False),
    )
    op.create_index("attributions_by_turn", "attributions", ["turn"])
    op.create_index("attributions_by_conversation", "attributions", ["agent", "conversation"])

    db = op.get_bind()
    _link_memories_to_turns(db)
    _fill_in_outcomes(db)
    rows = [(*row, False) for row in _reviews(db)] + [(*row, True) for row in _copies(db)]
    columns = ("user", "turn", "conversation", "agent", "is_speaker")
    op.bulk_insert(attributions, [*{row[:3]: dict(zip(columns, row, strict=True)) for row in rows}.values()])


def _results(db: sa.Connection, beginning: str) -> list[sa.Row[tuple[str, ...]]]:
    return list(db.execute(_TOOL_RESULTS, {"beginning": f'{{"content": "{beginning}%'}))


def _link_memories_to_turns(db: sa.Connection) -> None:
    link = sa.text("UPDATE memories SET turn = :turn WHERE id = :id AND agent = :agent AND turn IS NULL")
    for row in _results(db, "Stored as memory "):
        if number := re.fullmatch(r"Stored as memory (\d{1,18})", json.loads(row.body)["content"]):
            db.execute(link, {"turn": row.turn, "id": int(number[1]), "agent": row.agent})


def _fill_in_outcomes(db: sa.Connection) -> None:
    for call_id, text in db.execute(sa.text("SELECT id, body FROM calls WHERE state = 'approved'")).all():
        body = json.loads(text)
        if body["started"]:
            result = body["result"]
            is_unknown = result is None or result.endswith("outcome is unknown")
            body["outcome"] = "unknown" if is_unknown else "error" if result.startswith("Error: ") else "ok"
            db.execute(
                sa.text("UPDATE calls SET body = :body WHERE id = :id"), {"body": json.dumps(body), "id": call_id}
            )


def _copies(db: sa.Connection) -> list[tuple[str, str, str, str]]:
    """The turns of users that stored a memory or made a proposal."""
    rows = (*_results(db, "Stored as memory "), *_results(db, "Pending approval: this is proposal "))
    return [(row.user, row.turn, "", row.agent) for row in rows if row.user]


def _reviews(db: sa.Connection) -> list[tuple[str, str, str, str]]:
    """The turns in which `review_feedback` quoted a user. It quotes the beginning of the question that was rated."""
    reviews = [(row, json.loads(row.body)["content"]) for row in _results(db, "What users said and how they rated it")]
    found = []
    for agent, user, body in db.execute(_RATED_QUESTIONS).all() if reviews else ():
        quote = f'"asked": {json.dumps(json.loads(body)["content"][:200], ensure_ascii=False)[:-1]}'
        for review, text in reviews:
            if review.agent == agent and quote in text:
                found += [(user, review.turn, conversation, agent) for conversation in (review.name, "")]
    return found
