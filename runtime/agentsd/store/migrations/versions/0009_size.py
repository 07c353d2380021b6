"""Drops the full-text indexes' copies of the texts, and adds what keeps deletions small in a large database."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    owed = op.create_table(
        "wipes_owed",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("user", sa.Text),
    )
    for column in ("due", "user"):
        op.create_index(f"wipes_owed_by_{column}", "wipes_owed", [column])
    op.create_index("conversations_by_link", "conversations", ["name"])
    op.create_index("memories_by_owner", "memories", ["scope"])
    op.create_index("calls_by_user", "calls", ["user"])
    op.execute("CREATE INDEX messages_retracted ON messages (conversation, seq) WHERE retracted IS NOT NULL")
    op.execute("CREATE INDEX journal_by_kind ON journal (kind) WHERE kind NOT IN ('turn', 'tool_call')")

    db = op.get_bind()
    for index in ("memory_index", "message_index"):
        if db.dialect.name == "postgresql":  # In this order, the stems with one prefix lie together.
            op.execute(f'ALTER TABLE {index} ALTER stem TYPE text COLLATE "C"')
        else:
            tokens = "porter unicode61 remove_diacritics 2"
            op.execute(f"ALTER TABLE {index} RENAME TO earlier_index")
            op.execute(f"CREATE VIRTUAL TABLE {index} USING fts5(terms, content='', tokenize='{tokens}')")
            op.execute(f"INSERT INTO {index} (rowid, terms) SELECT rowid, terms FROM earlier_index ORDER BY rowid")
            op.execute("DROP TABLE earlier_index")
    if db.dialect.name == "sqlite":
        op.execute("CREATE VIRTUAL TABLE message_index_stems USING fts5vocab(message_index, instance)")  # a view
        if db.scalar(sa.text("SELECT 1 FROM journal LIMIT 1")):
            op.bulk_insert(owed, [{"due": time.time() + 3600}])  # That rewrite gives the copies' space back.
