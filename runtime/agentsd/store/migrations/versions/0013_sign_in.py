"""Adds the people who sign in with their company's account, their sessions, and the marks against retries."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "people",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("account", sa.Text, nullable=False),
        sa.UniqueConstraint("account", name="people_by_account"),
    )
    op.create_table(
        "sessions",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("expires", "asked", "confirmed", "unanswered")),
    )
    op.create_table(
        "tool_marks",
        sa.Column("request", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("user", sa.Text),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_index("tool_marks_by_user", "tool_marks", ["user"])
    op.create_index("tool_marks_by_expiry", "tool_marks", ["expires"])
