"""Adds the results of cases, and the evidence for changes."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "case_results",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("agent", "key")),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("turn", sa.Text),
        sa.Column("created", sa.Double, nullable=False),
    )
    op.create_index("case_results_by_age", "case_results", ["created"])
    op.create_index("case_results_by_turn", "case_results", ["turn"])
    op.create_table(
        "evidence",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("turn", sa.Text),
    )
    op.create_index("evidence_by_turn", "evidence", ["turn"])
