"""10, 100 and 1,000 simulated clients on the same rows: time, and the server's peak memory."""

from benchmarks.common import RESNET, arguments, header, peak_mib, row, scratch
from tests.flower.processes import server_app, serving, until

arguments(__doc__, data=False)
SET_UPS = {
    "fused": {"model": "lenet", "rounds": 2},
    "analytic": {"model": RESNET, "image_size": 32, "limit": 20_000},
}
header(
    "Method", "Clients", "Training, s", "Ratio", "Forgetting a client, s", "Server, MiB", "Ratio"
)
for method, own in SET_UPS.items():
    first = None
    for clients in (10, 100, 1000):
        settings = {"data": "fashion-mnist", "partition": "iid", "method": method, **own}
        settings |= {"audits": "none", "max_drop": 100, "fused__rounds": 1}
        with (
            scratch() as directory,
            serving(directory / "state", clients, **settings) as (launcher, operator),
        ):
            seconds = until(lambda: operator.status()["training"], 3600, pause=2)["seconds"]
            request = operator.forget("client:0", wait=True)
            memory = peak_mib(server_app(launcher, directory / "state"))
        first = first or (seconds, memory)
        ratios = seconds / first[0], f"{memory / first[1]:.2f}"
        row(method, clients, seconds, ratios[0], request["seconds"], memory, ratios[1])
