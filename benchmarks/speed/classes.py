"""FUSED and FUCRT against Retrain: Fashion-MNIST, LeNet, 10 clients.

T-shirts resemble other classes, and bags do not.
"""

from benchmarks.common import arguments, header, row, traffic, trained, tried

arguments(__doc__, data=False)
SCORES = ("fa", "ra")
header("Class", "Model", "FA", "RA", "Rounds", "MiB", "Seconds", "Times faster than Retrain")
with trained(10, data="fashion-mnist", model="lenet", rounds=15, audits="none") as operator:
    for name in ("T-shirt/top", "Bag"):
        requests = {m: tried(operator, f"class:{name}", m) for m in ("fused", "fucrt", "retrain")}
        row(name, "original", *map(requests["fused"]["metrics"]["original"].get, SCORES))
        for method, request in requests.items():
            scores = map(request["metrics"]["unlearned"].get, SCORES)
            faster = requests["retrain"]["seconds"] / request["seconds"]
            row(
                name,
                method,
                *scores,
                request["rounds"],
                traffic(request),
                request["seconds"],
                faster,
            )
