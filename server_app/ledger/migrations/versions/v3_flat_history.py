"""Ledger format 3: what lets a request's work ignore the number of earlier ones."""

import json

import sqlalchemy as sa
from alembic import op

from server_app.ledger.merkle import all_nodes

revision = "3"
down_revision = "2"

_NEXT_REVISION = """
    UPDATE requests SET revision = (SELECT max(revision) + 1 FROM requests)
    WHERE number = new.number;
"""
_PARTS_OF = """
    INSERT OR IGNORE INTO version_parts
    SELECT {version}.number, json_extract(part.value, '$[2]')
    FROM {tables} json_each({version}.model, '$.{section}') AS part;
"""
_SECTIONS = ("parts", "private")
_ADD_PARTS = "".join(_PARTS_OF.format(version="new", tables="", section=s) for s in _SECTIONS)
_DROP_PARTS = "DELETE FROM version_parts WHERE version = old.number;"
_TRIGGERS = {
    "request_added": ("INSERT ON requests WHEN new.status = 'done'", _NEXT_REVISION),
    "request_changed": (
        "UPDATE OF status, purge, matched, result ON requests "
        "WHEN 'done' IN (old.status, new.status)",
        _NEXT_REVISION,
    ),
    "version_added": ("INSERT ON versions", _ADD_PARTS),
    "version_changed": ("UPDATE OF model ON versions", _DROP_PARTS + _ADD_PARTS),
    "version_dropped": ("DELETE ON versions", _DROP_PARTS),
}
_INDEXES = {
    "ix_requests_revision": "requests (revision)",
    "ix_requests_shown": "requests (shown)",
    "ix_requests_client": "requests (client)",
    "ix_requests_exact_from": "requests (exact_from)",
    "ix_requests_unpurged": "requests (status, purged_at, done_at)",
    "ix_requests_inexact": "requests (status) WHERE json_extract(result, '$.guarantee') != 'exact'",
    "ix_requests_unconfirmed": "requests (number) WHERE purge_pending || unpurged != '[]{}'",
    "ix_jobs_listed": "jobs (number) WHERE kind != 'forget'",
    "ix_version_parts_digest": "version_parts (digest)",
}


def upgrade() -> None:
    database = op.get_bind()
    op.add_column("requests", sa.Column("revision", sa.Integer, nullable=False, server_default="0"))
    op.create_table(
        "version_parts",
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("digest", sa.String, primary_key=True),
    )
    tree = op.create_table(
        "tree",
        sa.Column("level", sa.Integer, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("hash", sa.LargeBinary, nullable=False),
    )
    for name, what in _INDEXES.items():
        database.exec_driver_sql(f"CREATE INDEX {name} ON {what}")
    for name, (event, body) in _TRIGGERS.items():
        database.exec_driver_sql(f"CREATE TRIGGER {name} AFTER {event} BEGIN {body} END")
    for section in _SECTIONS:
        database.exec_driver_sql(
            _PARTS_OF.format(version="v", tables="versions v,", section=section)
        )

    entries = database.exec_driver_sql("SELECT entry FROM receipts ORDER BY number").scalars()
    nodes = all_nodes(json.loads(entry)["hash"].encode() for entry in entries)
    op.bulk_insert(tree, [{"level": n, "position": p, "hash": h} for (n, p), h in nodes.items()])
