"""The tables as they are now. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Index, Integer, MetaData, Table, Text, UniqueConstraint

metadata = MetaData()
RowId = BigInteger().with_variant(Integer, "sqlite")

conversations = Table(
    "conversations",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("length", Integer, nullable=False),
    Column("updated", Double, nullable=False),
    UniqueConstraint("agent", "name", name="conversations_by_name"),
)

messages = Table(
    "messages",
    metadata,
    Column("conversation", RowId, ForeignKey("conversations.id", ondelete="CASCADE"), primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("role", Text, nullable=False),
    Column("body", Text, nullable=False),  # JSON, because PostgreSQL's text can't hold every character
    Column("commit", Text),
    Column("turn", Text),
    Column("request_key", Text),
    Column("created", Double, nullable=False),
)
_keyed = messages.c.request_key.is_not(None)
Index("messages_by_key", messages.c.conversation, messages.c.request_key, sqlite_where=_keyed, postgresql_where=_keyed)

context = Table(
    "context",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# A rename touches git and the database. Its row lets a start after a crash finish the second half.
renames = Table(
    "renames",
    metadata,
    Column("old", Text, primary_key=True),
    Column("new", Text, nullable=False),
)

OWNED = (conversations, context)
"""The tables whose rows follow an agent to its new name."""
