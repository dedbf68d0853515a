"""The Merkle tree of Certificate Transparency (RFC 9162, section 2.1), over the chain's entries."""

import hashlib
from collections.abc import Callable, Iterable, Iterator

Nodes = Callable[[int, int], bytes]  # the hash of a complete subtree, by its level and position
Span = tuple[int, int]  # of leaves: the first, and the one after the last


def leaf_hash(leaf: bytes) -> bytes:
    return hashlib.sha256(b"\0" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def completed_by(index: int, leaf: bytes, nodes: Nodes) -> Iterator[tuple[int, int, bytes]]:
    """The subtrees that a new leaf completes, itself first: their levels, positions and hashes."""
    level = 0
    found = leaf_hash(leaf)
    yield level, index, found
    while index % 2:
        found = node_hash(nodes(level, index - 1), found)
        level = level + 1
        index = index // 2
        yield level, index, found


def all_nodes(leaves: Iterable[bytes]) -> dict[tuple[int, int], bytes]:
    nodes: dict[tuple[int, int], bytes] = {}
    for index, leaf in enumerate(leaves):
        for level, position, found in completed_by(index, leaf, lambda *place: nodes[place]):
            nodes[level, position] = found
    return nodes


def root(nodes: Nodes, start: int, end: int) -> bytes:
    if (size := end - start) & (size - 1) == 0:
        return nodes(size.bit_length() - 1, start // size)
    middle = _middle(start, end)
    return node_hash(root(nodes, start, middle), root(nodes, middle, end))


def head(nodes: Nodes, size: int) -> str:
    return f"{size}:{root(nodes, 0, size).hex()}"


def inclusion_proof(nodes: Nodes, index: int, size: int) -> list[bytes]:
    return [root(nodes, *span) for span in _path(index, size)]


def is_included(leaf: bytes, index: int, size: int, proof: list[bytes], whole: bytes) -> bool:
    spans = _path(index, size)
    found = leaf_hash(leaf)
    for (start, _), other in zip(spans, proof, strict=False):
        found = node_hash(other, found) if start < index else node_hash(found, other)
    return 0 <= index < size and len(proof) == len(spans) and found == whole


def consistency_proof(nodes: Nodes, earlier: int, size: int) -> list[bytes]:
    first, *others = _consistency_path(earlier, size)
    return [root(nodes, *span) for span in ([first] if first[0] else []) + others]


def is_consistent(earlier: int, old: bytes, size: int, new: bytes, proof: list[bytes]) -> bool:
    """Whether the tree with the root `new` begins with all the leaves of that with `old`."""
    if not 0 < earlier <= size:
        return False
    first, *others = _consistency_path(earlier, size)
    hashes = proof if first[0] else [old, *proof]
    if len(hashes) != len(others) + 1:
        return False
    then = now = hashes[0]
    for (start, _), other in zip(others, hashes[1:], strict=True):
        if start < earlier:
            then = node_hash(other, then)
            now = node_hash(other, now)
        else:
            now = node_hash(now, other)
    return (then, now) == (old, new)


def _middle(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _descent(index: int, size: int, ends: Callable[[int, int], bool]) -> list[Span]:
    """From the bottom: a subtree with that leaf, and the siblings on its way to the root."""
    start = 0
    end = size
    spans = []
    while end - start > 1 and not ends(start, end):
        middle = _middle(start, end)
        spans.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return [(start, end), *reversed(spans)]


def _path(index: int, size: int) -> list[Span]:
    return _descent(index, size, lambda start, end: False)[1:]


def _consistency_path(earlier: int, size: int) -> list[Span]:
    return _descent(earlier - 1, size, lambda start, end: end == earlier)
