"""The Merkle tree as the ledger keeps it: the hash of every complete subtree."""

from sqlalchemy.orm import Session

from server_app.ledger import merkle
from server_app.ledger.tables import TreeNode
from unlearning.errors import WorkError
from unlearning.protocol.documents import Json


def nodes_of(session: Session) -> merkle.Nodes:
    def node(level: int, position: int) -> bytes:
        known: dict[tuple[int, int], bytes] = session.info.setdefault("tree", {})
        if (level, position) not in known:
            with session.no_autoflush:  # or a batch would be flushed request by request
                stored = session.get(TreeNode, (level, position))
            if stored is None:
                raise WorkError("The ledger's tree has a gap. Restore the state from a backup.")
            known[level, position] = stored.hash
        return known[level, position]

    return node


def add_leaf(session: Session, entry: Json) -> None:
    new = merkle.completed_by(entry["number"] - 1, entry["hash"].encode(), nodes_of(session))
    for level, position, found in new:
        session.info.setdefault("tree", {})[level, position] = found
        session.add(TreeNode(level=level, position=position, hash=found))


def tree_head(session: Session, size: int) -> str:
    return merkle.head(nodes_of(session), size)
