"""Adding a class to a running federation."""

import shutil

import pytest

import fedforget
from tests.server_app.test_membership_changes import backed_up, restored
from tests.stored import HERE, federation
from tests.support import samples, small_hub
from tests.support.ordinary_life import own_rows
from tests.support.rig import OPERATOR
from tests.support.suites import slow
from unlearning.errors import InputError

LATE = "one"  # by name, it belongs between four and three
FIRST = "four,three,two,zero"


def write_sites(sites, has=lambda row: True):
    for name, path in sites.items():
        samples.write(path, list(filter(has, own_rows(name))))


def add(rig, *names):
    name = rig.api.train(OPERATOR, 1, names)["id"]
    rig.drain()
    return rig.status(name)


@pytest.mark.parametrize("method", ["analytic", "fused", *slow("fedwiper", "sata", "foul", "fats")])
def test_result_is_that_of_a_federation_that_always_had_the_class(method, deploy, sites):
    own = {"method": method, "rounds": 1} | (
        {"model": "auto", "analytic__width": 64} if method == "analytic" else {}
    )
    write_sites(sites, lambda row: row["label"] != LATE)
    rig, twin = deploy(**own, classes=""), deploy(**own, classes="four,one,three,two,zero")
    request = rig.forget(
        "subject:person-3", "north", method="fused" if method == "fused" else "retrain"
    )
    twin.forget("subject:person-3", "north", method="retrain")
    write_sites(sites)
    with pytest.raises(InputError, match="fedforget purge"):
        add(rig, LATE)
    rig.purge()
    rig.grid.log.clear()
    job, expected = add(rig, LATE), twin.train()
    assert (job["status"], job["admitted"], rig.digest) == (
        "done",
        expected["admitted"],
        twin.digest,
    )
    assert any(order.rows == "replay" for _, order, _, _ in rig.grid.log) == (method != "analytic")
    assert rig.status(request["id"])["erased"]
    # The manifests number their classes anew, and that outlasts a restart.
    for target in ("class:three", f"class:{LATE}"):
        found = [one.open().forget(target, method="retrain") for one in (rig, twin)]
        assert len({(one["samples"], one["model_after"]) for one in found}) == 1


def test_failed_addition_changes_nothing(deploy, tmp_path):
    rig, twin = deploy(method="fedwiper"), deploy(method="fedwiper")
    rig.grid.offline = {"west"}
    assert "west" in add(rig, "cat")["error"]
    rig.grid.offline = set()
    assert rig.status()["classes"] == samples.CLASSES
    assert rig.forget("class:one")["model_after"] == twin.forget("class:one")["model_after"]


def test_names_are_checked_and_a_known_one_adds_nothing(federate, tmp_path):
    rig = federate(method="analytic")
    for name in (" ", "a\0", "x" * 2000):
        with pytest.raises(InputError, match="name"):
            add(rig, name)
    add(rig, "one", "7", "7.0")
    add(rig, "7")
    assert len(rig.status()["classes"]) == 6
    assert (
        rig.status()["classes"][:5] == samples.CLASSES
    )  # which were given in an order of their own
    rig.close()
    fedforget.connect(rig.directory).export(tmp_path / "model")
    assert fedforget.load(tmp_path / "model").digest == rig.digest


def test_text_encoder_is_not_needed_again(deploy, tmp_path):
    from tests.support.files import as_csv, write

    rows = [
        {"id": n, "text": f"{c} and grey", "label": c}
        for n in range(40)
        for c in [("red", "blue")[n % 2]]
    ]
    files = {"north": write(tmp_path / "north.csv", as_csv(rows))}
    model = f"hf:{small_hub.text_model(tmp_path / 'encoder')}"
    own = {"method": "analytic", "model": model, "text_column": "text", "analytic__width": 32}
    rig, twin = deploy(files, **own, classes=""), deploy(files, **own, classes="blue,grey,red")
    shutil.rmtree(tmp_path / "encoder")
    write(
        files["north"],
        as_csv([*rows, *({"id": n, "text": "grey", "label": "grey"} for n in range(40, 50))]),
    )
    assert add(rig, "grey")["admitted"] == twin.train()["admitted"] != {}
    assert rig.digest == twin.digest


def test_server_restored_from_before_the_class_keeps_it_forgotten(deploy, sites, tmp_path):
    write_sites(sites, lambda row: row["label"] != LATE)
    rig = deploy(method="analytic", classes=FIRST)
    backup = backed_up(rig, tmp_path / "backup")
    write_sites(sites)
    add(rig, LATE)
    forgotten = rig.forget(f"class:{LATE}")["model_after"]
    restored(rig, backup).drain()
    assert add(rig, LATE)["admitted"] == {}
    assert rig.digest == forgotten


def test_state_of_the_first_release_takes_a_class(tmp_path):
    shutil.unpack_archive(HERE / "0.1.0/federation-analytic.zip", tmp_path)
    rig = federation(tmp_path)
    rig.purge()
    before = rig.status()
    assert add(rig, "w")["status"] == "done"
    assert rig.status()["classes"] == ["w", *before["classes"]]
    assert rig.model.tensors()["head"][:, 0].abs().max() == 0
    rig.close()
