"""Ledger format 9: a request or a job has a row for each model, and each model its own purges."""

import re

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"

_LISTS = ("clients", "excluded", "recipients", "written_off")
_MOVED = (*_LISTS, "purges", "purge_id")


def upgrade() -> None:
    database = op.get_bind()
    for column in (
        sa.Column("added_at", sa.Double, nullable=False, server_default="0"),
        sa.Column("retired_at", sa.Double),
        *(sa.Column(name, sa.JSON, nullable=False, server_default="[]") for name in _LISTS),
        sa.Column("purges", sa.Integer, nullable=False, server_default="0"),
        sa.Column("purge_id", sa.String),
    ):
        op.add_column("models", column)
    moved = ", ".join(_MOVED)
    database.exec_driver_sql(f"UPDATE models SET ({moved}) = (SELECT {moved} FROM facts)")
    for name in _MOVED:
        database.exec_driver_sql(f"ALTER TABLE facts DROP COLUMN {name}")

    for table in ("requests", "jobs"):
        op.add_column(
            table, sa.Column("model_name", sa.String, nullable=False, server_default="default")
        )
        op.add_column(table, sa.Column("speaks", sa.Boolean, nullable=False, server_default="1"))
        _widen(table, "UNIQUE", "id")
    _widen("checkpoints", "PRIMARY KEY", "name")


def _widen(table: str, constraint: str, column: str) -> None:
    """Add the model's name to a constraint. SQLite can do that only in a new table."""
    run = op.get_bind().exec_driver_sql
    stored = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql NOT NULL"
    table_first = " ORDER BY type != 'table'"
    creation, *indexes_and_triggers = run(stored + table_first, (table,)).scalars().all()
    pattern = rf"{constraint} \({column}\)"
    creation, found = re.subn(pattern, f"{constraint} ({column}, model_name)", creation)
    assert found == 1, creation
    run(f"CREATE TEMPORARY TABLE earlier AS SELECT * FROM {table}")
    run(f"DROP TABLE {table}")
    run(creation)
    run(f"INSERT INTO {table} SELECT * FROM earlier")
    run("DROP TABLE earlier")
    for statement in indexes_and_triggers:
        run(statement)
