import pytest

from server_app.ledger import merkle

# The leaves and the root that implementations of RFC 6962 are commonly checked with.
LEAVES = [
    "",
    "00",
    "10",
    "2021",
    "3031",
    "40414243",
    "5051525354555657",
    bytes(range(96, 112)).hex(),
]
ROOT = "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"


def tree_of(leaves):
    nodes = merkle.all_nodes(leaves)
    return lambda *place: nodes[place]


def test_hashes_are_those_of_certificate_transparency():
    nodes = tree_of(map(bytes.fromhex, LEAVES))
    assert merkle.head(nodes, 8) == f"8:{ROOT}"
    assert merkle.head(nodes, 7).startswith("7:ddb89be403809e32")
    path = [one.hex()[:8] for one in merkle.inclusion_proof(nodes, 5, 8)]
    assert path == ["bc1a0643", "ca854ea1", "d37ee418"]
    assert merkle.consistency_proof(nodes, 3, 8)[0].hex().startswith("0298d122")


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 13, 33])
def test_proofs_hold_for_the_true_log_alone(size):
    leaves = [bytes([n]) for n in range(size)]
    nodes = tree_of(leaves)
    root = merkle.root(nodes, 0, size)
    for index, leaf in enumerate(leaves):
        proof = merkle.inclusion_proof(nodes, index, size)
        assert len(proof) <= (size - 1).bit_length()
        assert merkle.is_included(leaf, index, size, proof, root)
        assert not merkle.is_included(b"other", index, size, proof, root)
        assert not merkle.is_included(leaf, index + 1, size, proof, root)
        assert not merkle.is_included(leaf, index, size, [*proof, root], root)

        earlier, old = index + 1, merkle.root(nodes, 0, index + 1)
        proof = merkle.consistency_proof(nodes, earlier, size)
        assert merkle.is_consistent(earlier, old, size, root, proof)
        for changed in {0, index}:
            forged = tree_of([*leaves[:changed], b"other", *leaves[changed + 1 :]])
            proof = merkle.consistency_proof(forged, earlier, size)
            assert not merkle.is_consistent(earlier, old, size, merkle.root(forged, 0, size), proof)
