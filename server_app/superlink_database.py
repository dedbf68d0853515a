"""Watching uploads in a SuperLink's database, and deleting messages. Flower has no call for either.

A message's content is a tree of objects that is named by the message's id:
Message, RecordDict, records and, under an ArrayRecord, its arrays and their chunks. Small
tensors travel in a record without children, so any record beside the header counts as arrays too.
Flower leaves the objects behind when a message expires.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from server_app.ledger.database import connect, scrub_database
from unlearning.errors import WorkError, listing

TABLES = frozenset(
    {
        *("message_ins", "message_res", "objects", "object_children", "run_objects"),
        *("object_push_sessions", "object_push_session_roots", "object_push_session_pending"),
    }
)

# The tree's shape is stored with the message, so this holds for content that is still on its way.
_WITH_ARRAYS = """
    SELECT message.parent_id FROM object_children AS message
    JOIN object_children AS content ON content.parent_id = message.child_id
    JOIN object_children AS record ON record.parent_id = content.child_id
    UNION SELECT parent_id FROM object_children WHERE child_id IN (
        SELECT parent_id FROM object_children GROUP BY parent_id HAVING count(*) > 1
    )
"""
# An instruction and its reply go together, so that Flower refuses the reply if it is sent again.
_DELETE_EXCHANGES_WITH_ARRAYS = (
    f"""DELETE FROM message_ins WHERE message_id IN ({_WITH_ARRAYS}) OR message_id IN (
        SELECT reply_to_message_id FROM message_res WHERE message_id IN ({_WITH_ARRAYS})
    )""",
    "DELETE FROM message_res WHERE reply_to_message_id NOT IN (SELECT message_id FROM message_ins)",
)
# Foreign keys carry these deletions to the other tables.
_DELETE_UNREACHED_OBJECTS = (
    """WITH RECURSIVE reached(id) AS (
        SELECT message_id FROM message_ins UNION SELECT message_id FROM message_res
        UNION SELECT child_id FROM object_children JOIN reached ON parent_id = id
    ) DELETE FROM objects WHERE object_id NOT IN reached""",
    """DELETE FROM object_push_sessions WHERE session_id IN (
        SELECT session_id FROM object_push_session_roots
        WHERE root_object_id NOT IN (SELECT object_id FROM objects)
    )""",
    """UPDATE objects SET ref_count = (
        SELECT count(*) FROM object_children WHERE child_id = object_id
    )""",
)
_UPLOADS = """
    SELECT src_node_id, session_id, pending_count, online_until FROM message_res
    JOIN object_push_session_roots ON root_object_id = message_id
    JOIN object_push_sessions USING (session_id)
    JOIN node ON node_id = src_node_id
    WHERE pending_count > 0 AND expires_at > datetime('now')
"""


def uploads(path: Path) -> dict[int, object]:
    """By node that is uploading a reply: a value that changes with each piece and heartbeat."""
    # Without them a stalled node is merely noticed later, so a fault here must stop no work.
    with suppress(sqlite3.Error), closing(connect(path, "mode=ro")) as database:
        return {node % 2**64: signs for node, *signs in database.execute(_UPLOADS)}
    return {}


def scrub_superlink_database(path: Path) -> None:
    """Leave no byte of any tensor. The SuperLink may be running; messages without arrays go on."""
    _delete(path, *_DELETE_EXCHANGES_WITH_ARRAYS)
    scrub_database(path)


def drop_messages(path: Path) -> None:
    """Flower would keep a crashed run's messages for ever, and still deliver them."""
    _delete(path, "DELETE FROM message_ins", "DELETE FROM message_res")


def _delete(path: Path, *deletions_of_messages: str) -> None:
    with closing(connect(path)) as database:
        database.execute("PRAGMA foreign_keys=ON")
        database.execute("BEGIN IMMEDIATE")
        present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if missing := TABLES - present:
            raise WorkError(
                f"Cannot delete the messages in {path}: it lacks Flower's tables "
                f"{listing(sorted(missing))}. Install the version of flwr that fedforget requires "
                "or, if the file is damaged, stop the server and delete it."
            )
        for statement in (*deletions_of_messages, *_DELETE_UNREACHED_OBJECTS):
            database.execute(statement)
        database.execute("COMMIT")
