"""The tables as they are now. A change here needs a migration in `migrations/versions`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    literal_column,
)

metadata = MetaData()
RowId = BigInteger().with_variant(Integer, "sqlite")


def _text(*names: str, primary_key: bool = False) -> list[Column[str]]:
    return [Column(name, Text, nullable=False, primary_key=primary_key) for name in names]


def _partial_index(name: str, *columns: Column[Any], where: ColumnElement[bool]) -> Index:
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)


def _conversation(**options: Any) -> Column[int]:
    """The column by which a row belongs to a conversation, and is deleted with it."""
    return Column("conversation", RowId, ForeignKey("conversations.id", ondelete="CASCADE"), **options)


conversations = Table(
    "conversations",
    metadata,
    Column("id", RowId, primary_key=True),
    *_text("agent", "name"),
    Column("length", Integer, nullable=False),
    Column("updated", Double, nullable=False),
    Column("user", Text),  # its owner; empty if it was begun under `users` by nobody, and null if without `users`
    Column("alias", Text),  # stands for a user's conversation in commits
    Column("indexed", Integer, nullable=False, server_default="0"),  # how many of its messages `message_index` has
    Column("shared", Boolean),  # true if several users may speak in it, and otherwise null
    Column("claimed_after", Integer),  # how many messages it had when it became a user's, or shared
    UniqueConstraint("agent", "name", name="conversations_by_name"),
    Index("conversations_by_user", "user"),
    Index("conversations_by_alias", "alias"),
    Index("conversations_by_link", "name"),
)
DELETED = ""
"""The `agent` of a conversation whose deletion has begun, and of its memories. Its `alias` has its users' digests."""

messages = Table(
    "messages",
    metadata,
    _conversation(primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("role", Text, nullable=False),
    Column("body", Text, nullable=False),  # JSON, because PostgreSQL's text can't hold every character
    Column("commit", Text),
    Column("turn", Text),
    Column("request_key", Text),
    Column("created", Double, nullable=False),
    Column("retracted", Boolean),  # true once a client has taken it back, and otherwise null
)
_keyed = messages.c.request_key.is_not(None)
_partial_index("messages_by_key", messages.c.conversation, messages.c.request_key, where=_keyed)
Index("messages_by_turn", messages.c.turn)
is_retracted = messages.c.retracted.is_not(None)
_partial_index("messages_retracted", messages.c.conversation, messages.c.seq, where=is_retracted)

context = Table("context", metadata, *_text("agent", "key", primary_key=True), *_text("value"))

journal = Table(
    "journal",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("time", Double, nullable=False),
    *_text("agent", "kind", "body"),
    Column("commit", Text),
    Column("user", Text),
    Index("journal_by_agent", "agent", "id"),
    sqlite_autoincrement=True,
)

spending = Table(
    "spending",
    metadata,
    *_text("agent", "day", primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in ("runs", "tool_calls", "tokens")),
    Column("cost", Double, nullable=False, server_default="0"),
)

standing = Table("standing", metadata, *_text("agent", "key", primary_key=True), *_text("value"))

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", RowId, primary_key=True),
    *_text("agent", "trigger", "key"),
    Column("body", Text),  # null once it is done
    Column("attempts", Integer, nullable=False),
    Column("created", Double, nullable=False),
    UniqueConstraint("agent", "trigger", "key", name="deliveries_by_key"),
    sqlite_autoincrement=True,
)
is_waiting = deliveries.c.body.is_not(None)
_partial_index("deliveries_waiting", deliveries.c.agent, deliveries.c.trigger, deliveries.c.id, where=is_waiting)

# Their words are in `memory_index`, a full-text table that SQLAlchemy can't describe.
memories = Table(
    "memories",
    metadata,
    Column("id", RowId, primary_key=True),
    *_text("agent", "scope", "body"),
    Column("created", Double, nullable=False),
    Column("turn", Text),  # that stored it
    Index("memories_by_scope", "agent", "scope", "id"),
    Index("memories_by_turn", "turn"),
    Index("memories_by_owner", "scope"),
    sqlite_autoincrement=True,
)

_partial_index("journal_by_user", journal.c.user, where=journal.c.user.is_not(None))
is_uncommon_entry = journal.c.kind.not_in([literal_column("'turn'"), literal_column("'tool_call'")])
_partial_index("journal_by_kind", journal.c.kind, where=is_uncommon_entry)

images = Table("images", metadata, *_text("digest", primary_key=True), Column("data", LargeBinary, nullable=False))

# An image goes with the last conversation that has it.
image_uses = Table(
    "image_uses",
    metadata,
    Column("digest", Text, primary_key=True),
    _conversation(primary_key=True),
    Index("image_uses_by_conversation", "conversation"),
)

# Tool calls that wait, or have waited, for a person.
calls = Table(
    "calls",
    metadata,
    *_text("id", primary_key=True),
    *_text("agent", "conversation", "state", "body"),
    Column("user", Text),
    Column("created", Double, nullable=False),
    Column("due", Double),  # when it expires, or its outcome is next to be delivered; null once that is done
    Column("decided", Double),
    Index("calls_by_due", "due"),
    Index("calls_by_user", "user"),
    Index("calls_by_conversation", "agent", "conversation"),
)

# The turns that hold a user's words outside that user's own conversations. Erasure follows these rows.
attributions = Table(
    "attributions",
    metadata,
    *_text("user", "turn", primary_key=True),
    *_text("conversation", primary_key=True),  # empty for what the turn left behind: a memory or a proposal
    *_text("agent"),
    Column("is_speaker", Boolean, nullable=False),  # false where the runtime copied the words into the turn
    Index("attributions_by_turn", "turn"),
    Index("attributions_by_conversation", "agent", "conversation"),
)

tokens = Table(
    "tokens",
    metadata,
    *_text("name", primary_key=True),
    *_text("hash", "role", "agents"),  # `agents` is JSON
    Column("created", Double, nullable=False),
    UniqueConstraint("hash", name="tokens_by_hash"),
)

# The tokens that browsers hold. `maker` tells whether the token that made one still stands.
user_tokens = Table(
    "user_tokens",
    metadata,
    *_text("hash", primary_key=True),
    *_text("user", "maker", "attributes", "agents"),  # the last two are JSON
    Column("expires", Double, nullable=False),
    Index("user_tokens_by_user", "user"),
    Index("user_tokens_by_expiry", "expires"),
)

# The lasting names of those who have signed in with their company's account. `account` is a digest.
people = Table(
    "people",
    metadata,
    *_text("name", primary_key=True),
    *_text("account"),
    UniqueConstraint("account", name="people_by_account"),
)

sessions = Table(
    "sessions",
    metadata,
    *_text("hash", primary_key=True),
    *_text("person"),  # JSON
    *_text("sealed"),  # the provider's tokens, encrypted with the browser's pass
    *(Column(name, Double, nullable=False) for name in ("expires", "asked", "confirmed", "unanswered")),
)

# The requests without a conversation that have lately begun a tool. `request` and `user` are digests.
tool_marks = Table(
    "tool_marks",
    metadata,
    *_text("request", primary_key=True),
    *_text("holder", "state"),
    Column("user", Text),
    Column("expires", Double, nullable=False),
    Index("tool_marks_by_user", "user"),
    Index("tool_marks_by_expiry", "expires"),
)

# The conversations that a person has, or that wait for one.
handoffs = Table(
    "handoffs",
    metadata,
    _conversation(primary_key=True, autoincrement=False),
    *_text("reason"),
    Column("person", Text),  # null until someone takes it
    Column("since", Double, nullable=False),
)

# In a cluster, a digest of each user who was erased lately, which stops what other nodes still do for that user.
erasures = Table("erasures", metadata, *_text("user", primary_key=True), Column("time", Double, nullable=False))

# On SQLite, the deletions whose last bytes may still be in the file.
wipes_owed = Table(
    "wipes_owed",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("due", Double, nullable=False),
    Column("user", Text),  # a digest
    Index("wipes_owed_by_due", "due"),
    Index("wipes_owed_by_user", "user"),
)

feedback = Table(
    "feedback",
    metadata,
    *_text("turn", "rater", primary_key=True),  # `rater` is a digest
    _conversation(nullable=False),
    *_text("commit", "comment"),  # `comment` is JSON
    *(Column(name, Double, nullable=False) for name in ("score", "created")),
    Index("feedback_by_conversation", "conversation"),
)

# The evidence of the rollouts that are under way. Which they are is in git.
rollouts = Table(
    "rollouts",
    metadata,
    *_text("id", primary_key=True),
    *_text("agent"),
    *(Column(name, Double, nullable=False) for name in ("began", "rated_share")),
)

rollout_units = Table(
    "rollout_units",
    metadata,
    *_text("rollout", "unit", primary_key=True),  # `unit` is a digest of a user's or a conversation's id
    *(Column(name, Boolean, nullable=False) for name in ("began_on_candidate", "on_candidate")),
    *(Column(name, Double, nullable=False) for name in ("share", "assigned")),
    Column("rank", Integer),  # its place in the evidence, once it is scored
    Column("scores", Text),  # JSON
    Index("rollout_units_by_rank", "rollout", "rank", "assigned"),
)

rollout_turns = Table(
    "rollout_turns",
    metadata,
    *_text("rollout", "unit", "turn", "outcome"),
    *(Column(name, Boolean, nullable=False) for name in ("on_candidate", "is_vouched_for")),
    Column("ended", Double, nullable=False),
    Index("rollout_turns_by_unit", "rollout", "unit"),
    Index("rollout_turns_by_time", "rollout", "ended"),
)

is_behind = conversations.c.indexed < conversations.c.length
_partial_index("conversations_to_index", conversations.c.id, where=is_behind)

summaries = Table(
    "summaries",
    metadata,
    _conversation(primary_key=True, autoincrement=False),
    Column("body", Text, nullable=False),  # JSON
    Column("through", Integer, nullable=False),  # the `seq` of the last message that it covers
)

# What an agent's graph keeps of a conversation: the latest state, and the one that it was made from.
graph_states = Table(
    "graph_states",
    metadata,
    _conversation(primary_key=True, autoincrement=False),
    *_text("turn", primary_key=True),
    Column("seq", Integer, nullable=False),  # of one of that turn's messages
    *_text("commit", "body"),  # `body` is JSON
)

# The items of the store that graphs and tools get. `scope` is as for memories.
store_items = Table(
    "store_items",
    metadata,
    *_text("agent", "scope", "digest", primary_key=True),  # `digest` is of the namespace and the key
    *_text("namespace", "key", "value", "writers"),  # all JSON; `writers` are the users whose turns have put it
    Column("size", Integer, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("created", "updated")),
    *(Column(name, Double) for name in ("lifetime", "expires")),
    Column("secrets", Text),  # JSON: those that `value` holds
    Index("store_items_by_scope", "scope"),
)

# The embeddings of memories, messages and pages. Each goes with its memory or conversation.
vectors = Table(
    "vectors",
    metadata,
    *_text("model", "corpus", "key", primary_key=True),
    Column("memory", RowId, ForeignKey("memories.id", ondelete="CASCADE")),
    _conversation(),
    Column("data", LargeBinary, nullable=False),  # float32, of length 1
    Index("vectors_by_memory", "memory"),
    Index("vectors_by_conversation", "conversation"),
)

# What a revision answered to a case, by a digest of all that can change it.
case_results = Table(
    "case_results",
    metadata,
    *_text("agent", "key", primary_key=True),
    *_text("body"),  # JSON
    Column("turn", Text),  # that wrote the revision, if an agent did
    Column("created", Double, nullable=False),
    Index("case_results_by_age", "created"),
    Index("case_results_by_turn", "turn"),
)

# The comparisons that proposals and commits name in their trailer `Evidence`.
evidence = Table(
    "evidence",
    metadata,
    *_text("id", primary_key=True),
    *_text("body"),  # JSON
    Column("turn", Text),  # as in `case_results`
    Index("evidence_by_turn", "turn"),
)

# A rename touches git and the database. Its row lets a start after a crash finish the second half.
renames = Table("renames", metadata, *_text("old", primary_key=True), *_text("new"))

# The next three stay empty on SQLite.
nodes = Table(
    "nodes",
    metadata,
    *_text("id", primary_key=True),
    *(Column(name, DateTime(timezone=True), nullable=False) for name in ("started", "seen")),
    *_text("serving"),  # JSON: its clone's head, and each agent's commit
)

# One row. `refs` is JSON, and the packs up to `version` hold all that they lead to.
git_head = Table(
    "git_head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("version", BigInteger, nullable=False),
    *_text("refs", "deployment"),
)

git_packs = Table(
    "git_packs",
    metadata,
    Column("version", BigInteger, primary_key=True, autoincrement=False),
    Column("pack", LargeBinary, nullable=False),
)

OWNED = (conversations, context, memories, store_items)
"""The tables whose rows follow an agent to its new name, which must have none."""

BOOKKEEPING = (spending, standing, deliveries, case_results)
"""The tables whose rows follow a renamed agent, in place of any that an earlier agent left there."""
RECORDS = (journal, calls, attributions)
"""The tables whose rows follow a renamed agent, and join any that an earlier agent left there."""


def is_named(agent: str, name: str) -> ColumnElement[bool]:
    """The condition for one agent's conversation of this name."""
    return (conversations.c.agent == agent) & (conversations.c.name == name)


def of_family(table: Table, agent: str) -> ColumnElement[bool]:
    """The condition for the rows of an agent and of its children."""
    return (table.c.agent == agent) | table.c.agent.startswith(f"{agent}.", autoescape=True)
