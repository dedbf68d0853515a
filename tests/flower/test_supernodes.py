"""The same app on a SuperLink with a database, and SuperNodes that hold one file each."""

from contextlib import ExitStack

import fedforget
from fedforget.launcher import bundle, flower
from tests import samples
from tests.flower.processes import until


def test_supernodes_give_the_same_model_and_the_superlink_is_scrubbed(tmp_path, sites, deploy):
    files = {name: sites[name] for name in ("north", "south")}
    twin, state, database = (
        deploy(files, method="analytic"),
        tmp_path / "server",
        tmp_path / "link/state.db",
    )
    sums = twin.model.private["sums/south"].load()["gram"].numpy().tobytes()
    # SQLite splits a payload over pages, so look for short pieces of it.
    pieces = [
        piece for at in range(0, len(sums), 4000) if len(set(piece := sums[at : at + 256])) > 20
    ]
    config = {key.replace("_", "-"): value for key, value in samples.QUICK.items()} | {
        "method": "analytic",
        "serve": True,
        "state": str(state),
        "listen": "127.0.0.1:0",
        "min-clients": 2,
        "superlink-database": str(database),
    }
    home, control, fleet = flower.private_directory(), flower.free_port(), flower.free_port()
    database.parent.mkdir()
    bundle.write_app(home / "app", config)
    flower.name_superlink(home, control)

    with ExitStack() as stack:

        def start(*command, **options):
            return stack.enter_context(flower.kept(list(map(str, command)), home, **options))

        local, address = ("--insecure", "--host", "127.0.0.1", "--port"), f"127.0.0.1:{fleet}"
        link = start(
            "flower-superlink",
            *local,
            control,
            "--fleet-api-address",
            address,
            "--database",
            database,
            owns_home=True,
        )
        flower.await_port(control, link)
        for name, path in files.items():
            node = f'client-id="{name}" data="{path}" state="{tmp_path / name}"'
            start(
                "flower-supernode",
                *local,
                flower.free_port(),
                "--superlink",
                address,
                "--node-config",
                node,
            )
        start("flwr", "run", home / "app")
        until((state / "operator.json").exists)
        operator = stack.enter_context(fedforget.connect(state))
        until(lambda: operator.status()["model"])
        request = operator.forget("client:south", wait=True)
        assert request["model_after"] == twin.forget("client:south")["model_after"]
        assert any(piece in samples.bytes_under(database.parent) for piece in pieces)
        operator.purge()
        assert operator.status(request["id"])["purge_pending"] == []
        everything = samples.bytes_under(database.parent) + samples.bytes_under(state)
        assert not any(piece in everything for piece in pieces)
