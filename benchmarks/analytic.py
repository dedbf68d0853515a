"""The analytic method: its accuracy, and its time to forget against the reference."""

from benchmarks.common import RESNET, arguments, header, row, run, scratch, trained
from unlearning.data.sources import open_source

data = arguments(__doc__).data
common = {"method": "analytic", "model": RESNET}

with scratch() as directory, trained(10, data="fashion-mnist", **common) as operator:
    fashion = operator.status()["training"]["ta"]
    (directory / "ids.txt").write_text("\n".join(open_source("fashion-mnist").ids[:5]))
    requests = {
        "5 samples": operator.forget(f"samples:{directory / 'ids.txt'}", wait=True),
        "A client": operator.forget("client:0", wait=True),
    }
    exclude = f"samples:{directory / 'ids.txt'};client:0"
    reference = run(10, data="fashion-mnist", exclude=exclude, **common)["training"]

header("Forgotten", "Seconds", "Times faster than the reference")
for name, request in requests.items():
    row(name, f"{request['seconds']:.2f}", round(reference["seconds"] / request["seconds"]))
same = reference["model"] == requests["A client"]["model_after"]
print(f"Reference: {reference['seconds']:.1f} s. Same digest: {same}.")

header("Data", "Pixels", "TA")
row("Fashion-MNIST", 64, fashion)
for name in ("eurosat", "pacs"):
    row(name, 96, run(5, data=data / name, image_size=96, **common)["training"]["ta"])
