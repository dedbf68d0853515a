"""FUSED against Retrain: forgetting T-shirts in Fashion-MNIST."""

from benchmarks.common import arguments, header, row, run, traffic

arguments(__doc__, data=False)
(request,) = run(10, data="fashion-mnist", model="lenet", rounds=15, forget="class:0")["requests"]
metrics = request["metrics"]
header("Model", "FA", "RA", "TA", "Rounds", "Seconds", "MiB")
row("Original", *(metrics["original"][score] for score in ("fa", "ra", "ta")), "", "", "")
for name, model, cost in (
    ("FUSED", "unlearned", request),
    ("Retrain", "retrain", metrics["retrain"]),
):
    scores = (metrics[model][score] for score in ("fa", "ra", "ta"))
    row(name, *scores, cost["rounds"], cost["seconds"], traffic(cost))
