"""SATA with λ chosen automatically, against Retrain: one of five uneven clients of EuroSAT."""

from benchmarks.common import RESNET, arguments, header, largest_client, row, trained

settings = {
    "data": arguments(__doc__).data / "eurosat",
    "method": "sata",
    "model": RESNET,
    "image_size": 64,
    "freeze": "layer4.0",
    "partition": "dirichlet:0.1",
    "audits": "none",
    "compare": True,
}
with trained(5, **settings) as operator:
    request = operator.forget(largest_client(operator), wait=True)

metrics = request["metrics"]
header("Model", "FA", "RA", "Seconds", "Times faster than Retrain")
row("original", metrics["original"]["fa"], metrics["original"]["ra"])
for name, seconds in (
    ("unlearned", request["seconds"]),
    ("retrain", metrics["retrain"]["seconds"]),
):
    faster = metrics["retrain"]["seconds"] / seconds
    row(name, metrics[name]["fa"], metrics[name]["ra"], seconds, faster)
