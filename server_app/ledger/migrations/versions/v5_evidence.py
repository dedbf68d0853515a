"""Ledger format 5: the evidence behind statements, deadlines, and `nothing-held` as a status."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"

_DUE = "CASE WHEN standing IN ('unserved', 'unpurged', 'inexact') THEN 1 ELSE 0 END"
_UNERASED = (
    "CASE WHEN standing IN ('unserved', 'unpurged', 'inexact', 'written-off') THEN 1 ELSE 0 END"
)
_RECEIVED = "coalesce(received_at, submitted_at)"
_INDEXES = {
    "ix_requests_due": f"requests ({_DUE}, due_at)",
    "ix_requests_due_at": f"requests (client, {_DUE}, due_at)",
    "ix_requests_unerased": f"requests ({_UNERASED})",
    "ix_requests_unerased_at": f"requests (client, {_UNERASED})",
    "ix_requests_outcome": "requests (status, outstanding)",
    "ix_requests_outcome_at": "requests (client, status, outstanding)",
}
_NEXT_REVISION = """
    UPDATE requests SET revision = (SELECT max(revision) + 1 FROM requests)
    WHERE number = new.number;
"""
_TRIGGERS = {
    "request_added": "INSERT ON requests",
    "request_changed": "UPDATE OF status, standing, purge, matched, result ON requests "
    "WHEN old.standing != 'unserved' OR new.standing != 'unserved'",
}
_UPDATES = (
    f"""UPDATE requests SET due_at = {_RECEIVED} + 86400 * coalesce(
        (SELECT json_extract(settings, '$."deadline-days"') FROM facts), 30
    )""",
    "UPDATE requests SET status = 'nothing-held' WHERE nothing_held",
    """UPDATE requests SET outstanding = 1
    WHERE status = 'failed' AND shown NOT LIKE 'deleted:%'
    AND (shown LIKE 'subject:%' OR shown LIKE 'samples:%' OR error NOT LIKE '%matches no data%')
    AND json_extract(result, '$.repeated_as') IS NULL
    AND NOT EXISTS (
        SELECT 1 FROM requests AS later
        WHERE later.shown = requests.shown AND later.number > requests.number
        AND later.status IN ('done', 'nothing-held')
        AND (later.client IS NULL OR later.client = requests.client)
        AND json_extract(later.target, '$.values') = json_extract(requests.target, '$.values')
    )""",
    """UPDATE requests SET standing = CASE
        WHEN status IN ('queued', 'running', 'waiting') OR outstanding THEN 'unserved'
        WHEN status != 'done' THEN 'closed'
        WHEN purged_at IS NULL OR purge_pending != '[]' THEN 'unpurged'
        WHEN json_extract(result, '$.guarantee') != 'exact' OR exact_from > 0 THEN 'inexact'
        WHEN instr(unpurged, ': "written-off"') THEN 'written-off'
        ELSE 'erased'
    END""",
    # A purge without an id proves nothing, so the next start repeats it.
    "UPDATE facts SET purge_id = CASE WHEN purges > 0 THEN NULL ELSE '' END",
    "INSERT INTO publications SELECT digest, 0, max(rounds) FROM versions GROUP BY digest",
)


def upgrade() -> None:
    for table, column in (
        ("requests", sa.Column("outstanding", sa.Boolean, nullable=False, server_default="0")),
        ("requests", sa.Column("standing", sa.String, nullable=False, server_default="unserved")),
        ("requests", sa.Column("unfollowed", sa.String)),
        ("requests", sa.Column("due_at", sa.Double, nullable=False, server_default="0")),
        ("facts", sa.Column("purge_id", sa.String)),
        ("facts", sa.Column("identity", sa.String)),
        ("facts", sa.Column("recipients", sa.JSON, nullable=False, server_default="[]")),
    ):
        op.add_column(table, column)
    op.create_table(
        "publications",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("entry", sa.Integer, primary_key=True),
        sa.Column("rounds", sa.Integer, nullable=False),
    )
    database = op.get_bind()
    for name, event in _TRIGGERS.items():
        database.exec_driver_sql(f"DROP TRIGGER {name}")
        database.exec_driver_sql(f"CREATE TRIGGER {name} AFTER {event} BEGIN {_NEXT_REVISION} END")
    for statement in _UPDATES:
        database.exec_driver_sql(statement)
    for name, what in _INDEXES.items():
        database.exec_driver_sql(f"DROP INDEX {name}")
        database.exec_driver_sql(f"CREATE INDEX {name} ON {what}")
    database.exec_driver_sql(
        "CREATE INDEX ix_requests_unfollowed ON requests (number) WHERE unfollowed IS NOT NULL"
    )
    for name in ("nothing_held", "waiting_since"):
        database.exec_driver_sql(f"ALTER TABLE requests DROP COLUMN {name}")
