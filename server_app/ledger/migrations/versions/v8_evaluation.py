"""Ledger format 8: a model's latest evaluation."""

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.add_column("models", sa.Column("evaluation", sa.JSON, nullable=True))
