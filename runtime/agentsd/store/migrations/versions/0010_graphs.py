"""Adds the state of graphs, and the items of their store."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    row_id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    conversation = sa.ForeignKey("conversations.id", ondelete="CASCADE")
    op.create_table(
        "graph_states",
        sa.Column("conversation", row_id, conversation, primary_key=True, autoincrement=False),
        sa.Column("turn", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("commit", "body")),
    )
    op.create_table(
        "store_items",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("agent", "scope", "digest")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("namespace", "key", "value", "writers")),
        sa.Column("size", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("created", "updated")),
        *(sa.Column(name, sa.Double) for name in ("lifetime", "expires")),
    )
    op.create_index("store_items_by_scope", "store_items", ["scope"])
