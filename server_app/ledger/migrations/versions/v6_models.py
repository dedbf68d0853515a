"""Ledger format 6: what belongs to a model is apart from what belongs to the federation."""

import json

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"

_MOVED = ("base", "text_base", "history", "curve", "training", "manifests", "announced")
_NOT_OF_THE_RECIPE = {
    *("shared-ids", "min-count", "max-drop", "fallback", "audits", "false-alarm", "device"),
    *("gpu-share", "listen", "metrics-listen", "web-listen", "web-certificate", "web-key"),
    *("webhook-url", "organisation", "undo-hours", "batch-hours", "deadline-days", "wait-hours"),
    *("reply-seconds", "deleted-rows", "max-deleted-share", "max-update-ratio", "min-clients"),
    *("quorum", "requests-per-minute", "superlink-database"),
}
_MEANT_BY_A_MISSING_KEY = {"reading": 1, "dropout": False, "calibrated": False}


def upgrade() -> None:
    op.create_table(
        "models",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("recipe", sa.JSON, nullable=False),
        sa.Column("base", sa.String, nullable=False),
        sa.Column("text_base", sa.String, nullable=False),
        sa.Column("history", sa.JSON, nullable=False),
        sa.Column("curve", sa.JSON, nullable=False),
        sa.Column("training", sa.JSON),
        sa.Column("manifests", sa.JSON, nullable=False),
        sa.Column("announced", sa.String),
    )
    for table in ("versions", "checkpoints"):
        column = sa.Column("model_name", sa.String, nullable=False, server_default="default")
        op.add_column(table, column)

    database = op.get_bind()
    moved = ", ".join(_MOVED)
    for (stored,) in database.exec_driver_sql("SELECT settings FROM facts").all():
        recipe = _MEANT_BY_A_MISSING_KEY | json.loads(stored)
        others = {key: recipe.pop(key) for key in _NOT_OF_THE_RECIPE & recipe.keys()}
        database.exec_driver_sql(
            f"INSERT INTO models (name, recipe, {moved}) SELECT 'default', ?, {moved} FROM facts",
            (json.dumps(recipe),),
        )
        database.exec_driver_sql("UPDATE facts SET settings = ?", (json.dumps(others),))
    for name in _MOVED:
        database.exec_driver_sql(f"ALTER TABLE facts DROP COLUMN {name}")
