"""Drops the full-text indexes' copies of the texts, and adds what keeps deletions small in a large database."""

import time
import zlib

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
    # A memory's id in the index now begins with a hash of its scope.
    op.execute("CREATE TEMPORARY TABLE new_keys (id bigint PRIMARY KEY, key bigint)")
    for rows in db.execute(sa.text("SELECT id, scope FROM memories")).partitions(5000):
        keys = [{"id": id, "key": zlib.crc32(scope.encode()) % 2**24 * 2**38 + id} for id, scope in rows]
        db.execute(sa.text("INSERT INTO new_keys VALUES (:id, :key)"), keys)

    if db.dialect.name == "postgresql":
        op.execute("UPDATE memory_index SET rowid = key FROM new_keys WHERE rowid = id")
        op.execute('ALTER TABLE message_index ALTER stem TYPE text COLLATE "C"')  # So a prefix's stems lie together.
    else:
        _without_copy("memory_index", "SELECT key, terms FROM earlier_index JOIN new_keys ON id = earlier_index.rowid")
        _without_copy("message_index", "SELECT rowid, terms FROM earlier_index")
        op.execute("CREATE VIRTUAL TABLE message_index_stems USING fts5vocab(message_index, instance)")  # a view
        if db.scalar(sa.text("SELECT 1 FROM journal LIMIT 1")):
            op.bulk_insert(owed, [{"due": time.time() + 3600}])  # That rewrite gives the copies' space back.
    op.execute("DROP TABLE new_keys")


def _without_copy(index: str, rows: str) -> None:
    tokens = "porter unicode61 remove_diacritics 2"
    op.execute(f"ALTER TABLE {index} RENAME TO earlier_index")
    op.execute(f"CREATE VIRTUAL TABLE {index} USING fts5(terms, content='', tokenize='{tokens}')")
    op.execute(f"INSERT INTO {index} (rowid, terms) {rows} ORDER BY 1")
    op.execute("DROP TABLE earlier_index")
