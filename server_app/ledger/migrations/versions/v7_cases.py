"""Ledger format 7: cases. Their derived columns are filled in when the ledger has been opened."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"

_COUNTED = ("client", "state", "obstacle", "held_by", "letter", "urgent_at")
_KEY = ", ".join(_COUNTED)
_COUNT_NEW = f"""
    INSERT INTO case_counts ({_KEY}, cases) VALUES ({", ".join(f"new.{c}" for c in _COUNTED)}, 1)
    ON CONFLICT ({_KEY}) DO UPDATE SET cases = cases + 1;
"""
_IS_OLD = " AND ".join(f"{column} = old.{column}" for column in _COUNTED)
_UNCOUNT_OLD = f"""
    UPDATE case_counts SET cases = cases - 1 WHERE {_IS_OLD};
    DELETE FROM case_counts WHERE {_IS_OLD} AND cases = 0;
"""
_ADD_SPELLINGS = """
    INSERT OR IGNORE INTO subjects
    SELECT one.value, {request}.number
    FROM {tables} json_each({request}.matched, '$.spellings') AS one
    WHERE json_extract({request}.matched, '$.kind') = 'subject';
"""
_NEXT_REVISION = """
    UPDATE requests SET revision = (SELECT max(revision) + 1 FROM requests)
    WHERE number = new.number;
"""
_NEW_SPELLINGS = _ADD_SPELLINGS.format(request="new", tables="")
_TRIGGERS = {
    "case_added": ("INSERT ON cases", _COUNT_NEW),
    "case_changed": (f"UPDATE OF {_KEY} ON cases", _UNCOUNT_OLD + _COUNT_NEW),
    "spellings_added": ("INSERT ON requests WHEN new.matched IS NOT NULL", _NEW_SPELLINGS),
    "spellings_changed": ("UPDATE OF matched ON requests", _NEW_SPELLINGS),
    "request_redated": ("UPDATE OF reference, received_at, due_at ON requests", _NEXT_REVISION),
}
_INDEXES = {
    "ix_requests_case_id": "requests (case_id)",
    "ix_subjects_request": "subjects (request)",
    "ix_case_changes_case_id": "case_changes (case_id)",
    "ix_cases_request": "cases (request)",
    "ix_cases_basis": "cases (basis)",
    "ix_cases_person": "cases (person)",
    "ix_cases_sheet": "cases (sheet) WHERE sheet IS NOT NULL",
    "ix_cases_reference": "cases (reference COLLATE NOCASE) WHERE reference IS NOT NULL",
    "ix_cases_state": "cases (state)",
    "ix_cases_letter": "cases (letter)",
    "ix_cases_urgent": "cases (urgent_at, number, client, obstacle, state)",
}
# Requests for the same data are one case if they have the same reference or, with none, date.
_GATHER = """
    UPDATE requests SET case_id = gathered.first FROM (
        SELECT number, first_value(id) OVER (
            PARTITION BY shown, client, json_extract(target, '$.values'),
                coalesce(lower(reference), received_at, submitted_at)
            ORDER BY number
        ) AS first FROM requests
    ) AS gathered WHERE gathered.number = requests.number
"""
_OPEN = """
    INSERT INTO cases (id, requester, opened_at, reference, received_at, due_at)
    SELECT id, requester, submitted_at, reference, received_at, due_at
    FROM requests WHERE case_id = id ORDER BY number
"""


def _counted_columns() -> list[sa.Column[object]]:
    kinds = {"held_by": (sa.JSON, "[]"), "urgent_at": (sa.Double, "0")}
    return [
        sa.Column(name, kind, nullable=False, server_default=empty)
        for name in _COUNTED
        for kind, empty in [kinds.get(name, (sa.String, ""))]
    ]


def upgrade() -> None:
    op.add_column("requests", sa.Column("case_id", sa.String))
    op.add_column("versions", sa.Column("score", sa.Double))
    op.add_column("facts", sa.Column("letterheads", sa.JSON, nullable=False, server_default="{}"))
    op.create_table(
        "cases",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("requester", sa.String, nullable=False),
        sa.Column("opened_at", sa.Double, nullable=False),
        sa.Column("reference", sa.String),
        sa.Column("received_at", sa.Double),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("extension", sa.String),
        sa.Column("sheet", sa.String),
        sa.Column("sheet_row", sa.Integer),
        sa.Column("sent", sa.JSON),
        sa.Column("request", sa.String, nullable=False, server_default=""),
        sa.Column("basis", sa.String),
        sa.Column("person", sa.String),
        sa.Column("answer", sa.String, nullable=False, server_default=""),
        *_counted_columns(),
    )
    op.create_table(
        "case_counts",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("cases", sa.Integer, nullable=False),
        *_counted_columns(),
    )
    op.create_table(
        "case_changes",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("case_id", sa.String, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("by", sa.String, nullable=False),
        sa.Column("change", sa.String, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
    )
    database = op.get_bind()
    database.exec_driver_sql(f"CREATE UNIQUE INDEX ix_case_counts ON case_counts ({_KEY})")
    for name, what in _INDEXES.items():
        database.exec_driver_sql(f"CREATE INDEX {name} ON {what}")
    for name, (event, body) in _TRIGGERS.items():
        database.exec_driver_sql(f"CREATE TRIGGER {name} AFTER {event} BEGIN {body} END")
    for statement in (_ADD_SPELLINGS.format(request="r", tables="requests r,"), _GATHER, _OPEN):
        database.exec_driver_sql(statement)
