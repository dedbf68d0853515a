"""FedWiper: what sharding costs in accuracy, and what it saves when one sample is forgotten."""

from benchmarks.common import RESNET, arguments, header, row, run, scratch
from unlearning.data.partition import deal
from unlearning.data.sources import open_source
from unlearning.settings import Recipe

data, limit = arguments(__doc__).data, 10_000
common = {"model": RESNET, "image_size": 64, "limit": limit}
header("Data", "TA, 5 shards", "TA, unsharded", "Forget, s", "Retrain all, s", "MiB", "Verdict")
for name in ("cifar10", "eurosat"):
    source = open_source(str(data / name))
    dealt = deal(source, Recipe(limit=limit), 5)
    trained_on = int(((dealt.owners >= 0) & ~dealt.held_out).argmax())
    with scratch() as directory:
        (directory / "id.txt").write_text(source.ids[trained_on])
        target = f"samples:{directory / 'id.txt'}"
        sharded = run(5, data=data / name, method="fedwiper", forget=target, **common)
    unsharded = run(5, data=data / name, method="fedwiper", fedwiper__shards=1, **common)
    (request,) = sharded["requests"]
    row(
        name,
        *(summary["training"]["ta"] for summary in (sharded, unsharded)),
        *(cost["seconds"] for cost in (request, request["metrics"]["retrain"])),
        request["largest_message"] / 2**20,
        request["audit"]["verdict"],
    )

# Both sets have as many rows of one size, so this time holds for both.
whole = run(5, data=data / "eurosat", rounds=sharded["training"]["rounds"], **common)["training"]
print(f"Training the whole network on eurosat: {whole['seconds']:.1f} s, TA {whole['ta']:.1f}.")
