"""Ledger format 1."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _number() -> sa.Column[Any]:
    return sa.Column("number", sa.Integer, primary_key=True)


def upgrade() -> None:
    op.create_table(
        "facts",
        _number(),
        *_required(sa.String, "base"),
        *_required(sa.Integer, "purges"),
        *_optional(sa.Integer, "simulated_clients"),
        *_optional(sa.JSON, "training"),
        *_required(sa.JSON, "settings", "clients", "history", "curve", "excluded", "lost_heads"),
        *_optional(sa.String, "confirmed"),
    )
    op.create_table(
        "requests",
        _number(),
        *_required(sa.String, "id", "requester", "shown", "method", "status"),
        *_optional(sa.String, "key", "client", "error"),
        *_required(sa.Double, "submitted_at"),
        *_optional(sa.Double, "waiting_since", "retry_at", "done_at", "purged_at"),
        *_required(sa.Boolean, "alone"),
        *_optional(sa.Integer, "purge"),
        *_required(sa.JSON, "waiting_for", "purge_pending", "result", "evidence", "target"),
        *_optional(sa.JSON, "matched"),
        sa.UniqueConstraint("id"),
        sa.UniqueConstraint("requester", "key"),
    )
    op.create_table(
        "jobs",
        _number(),
        *_required(sa.String, "id", "kind", "requester", "status"),
        *_required(sa.Integer, "after_request"),
        *_optional(sa.String, "error"),
        *_required(sa.JSON, "arguments"),
        sa.UniqueConstraint("id"),
    )
    op.create_table(
        "versions",
        _number(),
        *_required(sa.String, "digest"),
        *_required(sa.Integer, "rounds"),
        *_required(sa.Boolean, "retrained"),
        *_required(sa.JSON, "requests", "rows", "model"),
    )
    op.create_table(
        "checkpoints",
        sa.Column("name", sa.String, primary_key=True),
        *_required(sa.JSON, "model", "answered", "cost", "curve"),
    )
    op.create_table(
        "receipts", _number(), *_required(sa.String, "request"), *_required(sa.JSON, "entry")
    )
    op.create_table(
        "tokens",
        sa.Column("name", sa.String, primary_key=True),
        *_required(sa.String, "hash", "role"),
        *_optional(sa.String, "client"),
        *_required(sa.Boolean, "revoked"),
        sa.UniqueConstraint("hash"),
    )
    for table, column in (("requests", "status"), ("jobs", "status"), ("receipts", "request")):
        op.create_index(f"ix_{table}_{column}", table, [column])
