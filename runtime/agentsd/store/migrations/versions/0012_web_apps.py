"""Adds users' tokens, the conversations that are left to a person, and the secrets that an item holds."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "user_tokens",
        sa.Column("hash", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("user", "maker", "attributes", "agents")),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_index("user_tokens_by_user", "user_tokens", ["user"])
    op.create_index("user_tokens_by_expiry", "user_tokens", ["expires"])
    row_id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    belongs = sa.ForeignKey("conversations.id", ondelete="CASCADE")
    op.create_table(
        "handoffs",
        sa.Column("conversation", row_id, belongs, primary_key=True, autoincrement=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("person", sa.Text),
        sa.Column("since", sa.Double, nullable=False),
    )
    op.add_column("store_items", sa.Column("secrets", sa.Text))
