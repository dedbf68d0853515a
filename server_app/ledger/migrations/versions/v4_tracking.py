"""Ledger format 4: requests as people track them, notifications, and the console's sessions."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"

_DUE = (
    "status IN ('queued', 'running', 'waiting') OR status = 'done' AND (purged_at IS NULL "
    "OR purge_pending != '[]' OR exact_from > 0 OR json_extract(result, '$.guarantee') != 'exact')"
)
_UNERASED = f"""{_DUE} OR status = 'done' AND instr(unpurged, ': "written-off"')"""
_RECEIVED = "coalesce(received_at, submitted_at)"
_INDEXES = {
    "ix_requests_reference": "requests (reference COLLATE NOCASE) WHERE reference IS NOT NULL",
    "ix_requests_due": f"requests (CASE WHEN {_DUE} THEN 1 ELSE 0 END, {_RECEIVED})",
    "ix_requests_due_at": f"requests (client, CASE WHEN {_DUE} THEN 1 ELSE 0 END, {_RECEIVED})",
    "ix_requests_unerased": f"requests (CASE WHEN {_UNERASED} THEN 1 ELSE 0 END)",
    "ix_requests_unerased_at": f"requests (client, CASE WHEN {_UNERASED} THEN 1 ELSE 0 END)",
    "ix_requests_outcome": "requests (status, nothing_held)",
    "ix_requests_outcome_at": "requests (client, status, nothing_held)",
    "ix_receipts_hash": "receipts (json_extract(entry, '$.hash'))",
}
_ADD_SUBJECTS = """
    INSERT OR IGNORE INTO subjects
    SELECT one.value, {request}.number FROM {tables} json_each({request}.target, '$.values') AS one
    WHERE json_extract({request}.target, '$.kind') = 'subject';
"""


def upgrade() -> None:
    for column in (
        sa.Column("reference", sa.String),
        sa.Column("received_at", sa.Double),
        sa.Column("subject_hash", sa.String),
        sa.Column("nothing_held", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("announced", sa.String),
    ):
        op.add_column("requests", column)
    op.add_column("facts", sa.Column("announced", sa.String))
    op.create_table(
        "subjects",
        sa.Column("pseudonym", sa.String, primary_key=True),
        sa.Column("request", sa.Integer, primary_key=True),
    )
    op.create_table(
        "notifications",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
    )
    op.create_table(
        "webhooks",
        sa.Column("url", sa.String, primary_key=True),
        sa.Column("delivered", sa.Integer, nullable=False),
    )
    op.create_table(
        "sign_ins",
        sa.Column("hash", sa.String, primary_key=True),
        sa.Column("token", sa.String, nullable=False),
        sa.Column("is_link", sa.Boolean, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    database = op.get_bind()
    for name, what in _INDEXES.items():
        database.exec_driver_sql(f"CREATE INDEX {name} ON {what}")
    added = _ADD_SUBJECTS.format(request="new", tables="")
    database.exec_driver_sql(
        f"CREATE TRIGGER subjects_added AFTER INSERT ON requests BEGIN {added} END"
    )
    database.exec_driver_sql(_ADD_SUBJECTS.format(request="r", tables="requests r,"))
