"""One row through `fedforget host`, beside a bare FastAPI app around the same module."""

import multiprocessing
import statistics
import time
from pathlib import Path

import httpx
import torch
import uvicorn
from fastapi import FastAPI

import fedforget
from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.visits import write_visits
from tests.flower.deployment import deployed
from tests.flower.hospitals import rows_of
from tests.flower.processes import lasting_port, until
from tests.flower.several_models import hosted, status_of


def serve_bare(directory: Path, port: int) -> None:
    torch.set_num_threads(1)
    app, model = FastAPI(), fedforget.load(directory)

    @app.get("/v1/model")
    def describe() -> None: ...

    @app.post("/v1/predict")
    def predict(question: dict[str, list[dict[str, str]]]) -> list[list[float]]:
        with torch.no_grad():
            return model(model.prepare(question["rows"])).softmax(1).tolist()

    uvicorn.run(app, port=port, log_level="warning")


def milliseconds(caller: httpx.Client, asked: dict[str, str]) -> float:
    start = time.perf_counter()
    caller.post("/v1/predict", json={"rows": [asked]}).raise_for_status()
    return 1000 * (time.perf_counter() - start)


arguments(__doc__, data=False)
with scratch() as directory:
    files = {name: write_visits(directory / f"{name}.csv", 4000) for name in ("north", "south")}
    published, port = directory / "published", lasting_port()
    with deployed(directory, files) as federation:
        federation.start("server", min_clients=len(files))
        federation.start("north", publish=published)
        federation.start("south")
        until((published / "model.json").exists)
    server = multiprocessing.Process(target=serve_bare, args=(published, port), daemon=True)
    server.start()
    with (
        hosted(published, directory / "host") as ours,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as bare,
    ):
        until(lambda: status_of(bare) == 200, pause=0.2)
        rows = rows_of(files["north"])[:500]
        times = [(milliseconds(ours, asked), milliseconds(bare, asked)) for asked in rows]
    server.terminate()
hosting, plain = map(statistics.median, zip(*times, strict=True))
header("host, ms", "Bare FastAPI, ms", "Ratio")
row(hosting, plain, f"{hosting / plain:.2f}")
