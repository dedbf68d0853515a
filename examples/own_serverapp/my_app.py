"""Train with Flower's own loop, then forget. There is no ledger, receipt or audit this way."""

import tempfile

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp

from client_app.app import app as client
from strategies import FedWiper

__all__ = ["client", "server"]
server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    with tempfile.TemporaryDirectory() as state:
        strategy = FedWiper.for_grid(grid, {"data": "digits", "fedwiper.shards": 2, "state": state})
        strategy.start(grid, ArrayRecord(), num_rounds=3)
        result = strategy.unlearn("class:3")
    print(f"Forgot {result['samples']} samples ({result['guarantee']}): {result['metrics']}")
