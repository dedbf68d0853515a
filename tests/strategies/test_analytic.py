import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from unlearning import ridge


def sums(features, labels, chunk=1024):
    empty = ridge.empty_sums(features.shape[1], 3, torch.int64)
    return ridge.sums_of(zip(features.split(chunk), labels.split(chunk), strict=True), empty)


@given(st.integers(0, 2**31), st.integers(1, 5000), st.integers(1, 5000))
def test_sums_are_exact_in_any_order_and_chunking(seed, count, chunk):
    random = torch.Generator().manual_seed(seed)
    features = torch.randint(120, 128, (count, 4), generator=random).to(torch.int8)
    labels, order = (
        torch.randint(3, (count,), generator=random),
        torch.randperm(count, generator=random),
    )
    found, wide = sums(features[order], labels[order], max(chunk, count // 20)), features.long()
    assert found["gram"].tolist() == (wide.T @ wide)[*torch.triu_indices(4, 4)].tolist()
    assert found["moments"].T.tolist() == [wide[labels == c].sum(0).tolist() for c in range(3)]


def test_head_is_the_ridge_solution():
    torch.manual_seed(0)
    features, labels = torch.randint(-127, 128, (200, 6)).to(torch.int8), torch.randint(3, (200,))
    expected = Ridge(50.0, fit_intercept=False).fit(features.double(), np.eye(3)[labels]).coef_
    assert np.allclose(ridge.solve(sums(features, labels), 50.0).T, expected, rtol=1e-5)


def exchanges_until_published(rig, target, **options):
    rig.grid.log = []
    rig.forget(target, **options)
    unrelated = ("ping", "data", "evaluate", "remember")  # publishing waits for none of these
    return [(c, order.step, up) for c, order, _, up in rig.grid.log if order.step not in unrelated]


def test_whole_client_needs_no_exchange(federate):
    rig = federate(method="analytic", rounds="auto")
    assert rig.status()["training"]["rounds"] == 1
    assert exchanges_until_published(rig, "client:1") == []


def test_one_exchange_in_which_only_holders_send_sums(deploy):
    rig = deploy(method="analytic", shared_ids=True)
    sent = exchanges_until_published(rig, "subject:person-1")
    assert sorted((client, step, up > 10_000) for client, step, up in sent) == [
        ("north", "locate", True),
        ("south", "locate", False),
        ("west", "locate", False),
    ]
    assert [c for c, _, _ in exchanges_until_published(rig, "subject:person-20", at="south")] == [
        "south"
    ]


def test_dry_run_warns_that_the_server_can_infer_a_sample(deploy):
    (warning,) = deploy(method="analytic").preview("subject:person-1", at="north")["warnings"]
    assert "client north" in warning
    assert "can work out the features" in warning
