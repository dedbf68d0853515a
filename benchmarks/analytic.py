"""The analytic method's accuracy."""

from benchmarks.common import RESNET, arguments, header, row, run

data = arguments(__doc__).data
header("Data", "Pixels", "TA")
for name, path, clients, side in (
    ("Fashion-MNIST", "fashion-mnist", 10, 64),
    ("EuroSAT", data / "eurosat", 5, 96),
    ("PACS", data / "pacs", 5, 96),
):
    summary = run(clients, data=path, image_size=side, method="analytic", model=RESNET)
    row(name, side, summary["training"]["ta"])
