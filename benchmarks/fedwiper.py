"""What FedWiper's sharding costs in accuracy."""

from benchmarks.common import RESNET, arguments, header, row, run

data = arguments(__doc__).data
settings = {"method": "fedwiper", "model": RESNET, "image_size": 64, "limit": 10_000}
header("Data", "TA, 5 shards", "TA, unsharded")
for name in ("cifar10", "eurosat"):
    runs = (run(5, data=data / name, fedwiper__shards=shards, **settings) for shards in (5, 1))
    row(name, *(summary["training"]["ta"] for summary in runs))
