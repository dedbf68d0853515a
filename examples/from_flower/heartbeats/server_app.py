"""Federated averaging."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from heartbeats.task import net

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy, rounds = FedAvg(fraction_evaluate=0), int(context.run_config["rounds"])
    strategy.start(grid, ArrayRecord(net().state_dict()), rounds)
