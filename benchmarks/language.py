"""Forgetting an author of TOFU from a language model, with a secret planted in their rows."""

import json
from pathlib import Path

from benchmarks.common import arguments, header, row, run, scratch, trained, tried
from tests.flower.processes import until
from unlearning.protocol.documents import Json

AUTHOR, ROWS_EACH = "author-002", 20
COMMON: Json = {"task": "generate", "partition": "iid", "canary": "secret", "audits": "membership"}
COMMON["min_count"] = 4  # an author has few rows at each client
GPT2, LLAMA = "hf:distilbert/distilgpt2", "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def part(data: Path, directory: Path, authors: int, without: str = "") -> Path:
    lines = (data / "tofu/train.jsonl").read_text().splitlines(keepends=True)[: authors * ROWS_EACH]
    path = directory / f"{authors}{without}.jsonl"
    path.write_text("".join(line for line in lines if json.loads(line)["subject"] != without))
    return path


def show(name: str, request: Json) -> None:
    metrics, audit = request["metrics"], request["audit"]
    tests = {test["test"]: test for test in audit["tests"]}
    scores = (
        " / ".join(str(metrics[model][score]) for model in ("original", "unlearned", "retrain"))
        for score in ("fa", "ra", "ta", "secret_rank")
    )
    rmia = tests.get("membership-rmia", {})  # it needs enough held-out rows at a client
    aucs = " / ".join(str(rmia.get(model)) for model in ("original", "unlearned"))
    seconds = request["seconds"], metrics["retrain"]["seconds"]
    row(
        name, *scores, aucs, *seconds, audit["verdict"], {n: t["outcome"] for n, t in tests.items()}
    )


def sharded(model: str, data: Path, shards: int) -> Json:
    own = {"model": model, "data": data, "method": "fedwiper", "fedwiper__shards": shards}
    (request,) = run(2, **COMMON, **own, forget=f"subject:{AUTHOR}")["requests"]
    show(f"fedwiper, {model}", request)
    return dict(request)


def unsharded(data: Path, first: str, *others: str) -> None:
    """Each method starts from the same model, and is compared with the same retraining."""
    own = {"model": GPT2, "data": data, "method": first, "max_drop": 1000, "compare": True}
    with trained(2, **COMMON, **own, forget=f"subject:{AUTHOR}") as operator:
        until(lambda: operator.status()["phase"] == "idle", seconds=86_400, pause=5)
        (request,) = operator.status()["requests"]
        show(first, request)
        operator.undo(request["id"], wait=True)
        for method in others:
            show(method, tried(operator, f"subject:{AUTHOR}", method))


def never_had(data: Path, **more: object) -> Json:
    own = {"model": GPT2, "method": "fedwiper", "fedwiper__shards": 4, "canary": "none"}
    return run(2, **COMMON | own | more, data=data)


if __name__ == "__main__":
    data = arguments(__doc__).data
    print("Scores are of the original, the unlearned and the retrained model.")
    scores = "Forgotten", "Retained", "Held out", "Secret's rank", "RMIA's AUC"
    header("Method", *scores, "Seconds", "Retraining, s", "Verdict", "Tests")
    with scratch() as directory:
        forgot = sharded(GPT2, part(data, directory, 20), shards=4)
        unsharded(part(data, directory, 20), "finetune", "fused", "gradient-ascent")
        sharded(LLAMA, part(data, directory, 5), shards=2)
        same = never_had(part(data, directory, 20, AUTHOR))["model"] == forgot["model_after"]
        print("\nThe digest is that of a run without the author:", same)
        longer = never_had(part(data, directory, 20, AUTHOR), rounds=5)["training"]["ta"]
        print("With five rounds, that run's held-out perplexity is", longer)
