"""What the benchmarks share: arguments, runs in a temporary state, and Markdown tables."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from fedforget import Connection
from tests.flower import processes
from tests.support import samples
from unlearning.protocol.documents import Json

RESNET = "timm:resnet18.a1_in1k"


def arguments(
    description: str | None, data: bool = True, seeds: bool = False
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help="holds a folder of Parquet files for each set")
    if seeds:
        parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
        parser.add_argument("--full", action="store_true", help="all rows and layers, for a GPU")
    return parser.parse_args()


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def two_sites(directory: Path) -> dict[str, Path]:
    return {
        name: samples.write(directory / f"{name}.parquet", samples.rows(start, start + 192))
        for name, start in (("north", 0), ("south", 192))
    }


def run(clients: int, **settings: object) -> Json:
    with scratch() as directory:
        summary: Json = processes.run(directory / "state", clients, **settings)
    return summary


@contextmanager
def trained(clients: int, **settings: object) -> Iterator[Connection]:
    """A served federation, once its first training has ended."""
    with (
        scratch() as directory,
        processes.serving(directory / "state", clients, fallback="none", **settings) as (
            _,
            operator,
        ),
    ):
        processes.until(lambda: operator.status()["training"], seconds=86_400, pause=1)
        yield operator


def tried(operator: Connection, target: str, method: str) -> Json:
    """Serve a request and undo it, so that each method starts from the same model."""
    request = operator.forget(target, method=method, wait=True)
    print(method, request["metrics"], request["findings"], file=sys.stderr)
    operator.undo(request["id"], wait=True)
    return request


def largest_client(operator: Connection) -> str:
    """A small client may leave no gap between the original and Retrain to be closed."""
    everyone = ",".join(operator.status()["clients"])
    sizes = operator.forget(f"client:{everyone}", method="retrain", dry_run=True)["holders"]
    return f"client:{max(sizes, key=sizes.get)}"


def peak_mib(process: psutil.Process) -> int:
    """The most resident memory that it has had, as Linux records it."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def spread(values: Iterable[float]) -> str:
    values = list(values)
    deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}"


def accuracies(requests: Sequence[Json], model: str) -> list[str]:
    """FA and RA of one of the requests' models, over the seeds."""
    return [spread(r["metrics"][model][score] for r in requests) for score in ("fa", "ra")]


def traffic(cost: Json) -> float:
    return float(cost["bytes_up"] + cost["bytes_down"]) / 2**20


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def header(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")
