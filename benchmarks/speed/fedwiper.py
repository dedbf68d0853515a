"""FedWiper on one sample, against training the whole network again for as many rounds."""

from benchmarks.common import RESNET, arguments, header, row, run, scratch
from unlearning.data.opening import open_source
from unlearning.rows.partition import partition_rows
from unlearning.settings import Recipe

data, limit = arguments(__doc__).data / "eurosat", 5000
settings = {"data": data, "model": RESNET, "image_size": 64, "limit": limit, "rounds": 4}
source = open_source(str(data))
partition = partition_rows(source, Recipe(limit=limit), 5)
with scratch() as directory:
    (directory / "id.txt").write_text(
        source.ids[((partition.owners >= 0) & ~partition.held_out).argmax()]
    )
    target = f"samples:{directory / 'id.txt'}"
    (request,) = run(5, method="fedwiper", forget=target, audits="none", **settings)["requests"]
    whole = run(5, exclude=target, **settings)["training"]

all_shards = request["metrics"]["retrain"]
header("Work", "TA", "Seconds", "Times as long as forgetting")
for name, ta, seconds in (
    (
        f"Forgetting ({request['audit']['verdict']})",
        request["metrics"]["unlearned"]["ta"],
        request["seconds"],
    ),
    ("Retraining all five shards", all_shards["ta"], all_shards["seconds"]),
    ("Retraining the whole network", whole["ta"], whole["seconds"]),
):
    row(name, ta, seconds, seconds / request["seconds"])
