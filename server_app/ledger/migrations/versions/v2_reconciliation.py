"""Ledger format 2: the clients' manifests, the keys' fingerprints, and what a purge has missed."""

import json

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for table, name, kind, default in (
        ("facts", "manifests", sa.JSON, "{}"),
        ("facts", "fingerprints", sa.JSON, "{}"),
        ("facts", "written_off", sa.JSON, "[]"),
        ("facts", "text_base", sa.String, ""),
        ("requests", "unpurged", sa.JSON, "{}"),
        ("checkpoints", "manifests", sa.JSON, "{}"),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))
    op.add_column("requests", sa.Column("exact_from", sa.Integer))

    # A training that was under way begins again: its rounds recorded no manifests.
    op.execute("DELETE FROM checkpoints WHERE name LIKE '%/train'")

    # A request that a retraining made exact is not erased while the models before that are kept.
    database = op.get_bind()
    retrained = database.exec_driver_sql(
        "SELECT coalesce(max(CASE WHEN retrained THEN number END), min(number)) FROM versions"
    ).scalar()
    for number, result in database.exec_driver_sql("SELECT number, result FROM requests").all():
        if json.loads(result).get("upgraded_from", {}).get("guarantee"):
            update = "UPDATE requests SET exact_from = ? WHERE number = ?"
            database.exec_driver_sql(update, (retrained, number))
