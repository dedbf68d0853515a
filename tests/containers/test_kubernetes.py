"""The manifests as kustomize renders them, as far as Podman can play them."""

import base64
import json
import shutil
import subprocess
import sys
from functools import partial

import pytest
import yaml

from tests.containers.engine import Container, output
from tests.containers.hosts import SITES, provision, write_data
from tests.containers.images import ROOT
from tests.flower.processes import COMMAND, until


def rendered(directory, role, kit):
    shutil.copytree(ROOT / "deploy/kubernetes", directory)
    shutil.copytree(kit, directory / role.removesuffix("-gpu") / "kit")
    return list(yaml.safe_load_all(output("kubectl", "kustomize", directory / role)))


def as_pod(documents, name):
    """Podman knows no StatefulSet and no Service, so it gets the one pod that they would make."""
    (spec,) = (one["spec"] for one in documents if one["kind"] == "StatefulSet")
    pod = spec["template"]["spec"]
    (container,) = pod["containers"]
    for claim in spec["volumeClaimTemplates"]:
        title = claim["metadata"]["name"]
        claimed = {"claimName": f"{title}-{name}"}
        pod["volumes"].append({"name": title, "persistentVolumeClaim": claimed})
    for volume in (*pod["volumes"], *container["volumeMounts"]):
        volume["name"] += f"-{name}"  # or pods would share their empty directories
        if "secret" in volume:
            volume["configMap"] = {"name": volume.pop("secret")["secretName"]}
    for port in container.get("ports", ()):
        port["hostPort"] = port["containerPort"]
    maps = [one for one in documents if one["kind"] == "ConfigMap"]
    maps += [as_config_map(one) for one in documents if one["kind"] == "Secret"]
    return [*maps, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod}]


def as_config_map(secret):
    """Podman 4.3 would mount a Secret's files without decoding them."""
    files = {name: base64.b64decode(text).decode() for name, text in secret["data"].items()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": secret["metadata"], "data": files}


@pytest.fixture
def play(engine, tmp_path):
    if not engine.is_podman:
        pytest.skip("Only Podman plays manifests.")
    kits, data = provision(engine, tmp_path), write_data(tmp_path)
    played = {}

    def start(party):
        role = "server" if party == "server" else "client"
        kit = kits / (party if party == role else f"clients/{party}")
        documents = as_pod(rendered(tmp_path / f"for-{party}", role, kit), name := f"kube-{party}")
        text = yaml.safe_dump_all(documents).replace("fedforget-data", f"data-{name}")
        (file := tmp_path / f"{party}.yaml").write_text(text)
        played[file] = Container(engine, f"{name}-{role}")
        if role == "client":
            engine("volume", "create", f"data-{name}")
            place = engine("volume", "inspect", "--format", "{{.Mountpoint}}", f"data-{name}")
            shutil.copy(data[party] / "visits.csv", place.strip())
        engine("kube", "play", file)
        engine.open_published_ports()
        return played[file]

    yield start
    for file, container in played.items():
        print(container.log, file=sys.stderr)
        engine.attempt("kube", "down", file)
    engine("volume", "prune", "--force")


def is_ready(container):
    return container.attempt("fedforget", "health", "--state", "/state").returncode == 0


def test_pods_train_and_forget_with_the_keys_of_their_secrets(play, tmp_path):
    for container in [play(party) for party in ("server", *SITES)]:
        until(partial(is_ready, container), pause=2)
        assert container.run("id", "-u").strip() == "10001"
    profile = ["--profile", tmp_path / "kits/operator/profile.json", "--json"]
    forget = [*COMMAND, "forget", "subject:P301", "--at", "north", "--wait", *profile]
    request = json.loads(subprocess.check_output(forget))
    assert (request["guarantee"], request["server_saw"]) == ("exact", "noise")


def test_gpu_overlay_asks_for_a_gpu(engine, tmp_path):
    if not shutil.which("kubectl"):
        pytest.skip("Install kubectl to render the manifests.")
    kit = provision(engine, tmp_path) / "clients/north"
    *_, pod = as_pod(rendered(tmp_path / "manifests", "client-gpu", kit), "gpu")
    (container,) = pod["spec"]["containers"]
    assert container["image"].startswith("fedforget-client-cuda:")
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1}
