"""FedAvg in the way of Flower's tutorial: a DataLoader with transforms, and whole state dicts.

`data` holds torchvision's FashionMNIST and `owners.npy`, the client of each training row.
"""

import functools
import time
from logging import INFO

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

client = ClientApp()
server = ServerApp()


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


@functools.cache
def images(data: str) -> datasets.FashionMNIST:
    scaled = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    return datasets.FashionMNIST(data, transform=scaled)


@client.train()
def train(message: Message, context: Context) -> Message:
    data = str(context.run_config["data"])
    rows = np.flatnonzero(np.load(f"{data}/owners.npy") == context.node_config["partition-id"])
    model = lenet()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for inputs, labels in DataLoader(Subset(images(data), rows.tolist()), 64, shuffle=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    counts = MetricRecord({"num-examples": len(rows)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": counts})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    def note_time(number: int, arrays: ArrayRecord) -> None:
        log(INFO, "Round %d ended at %f", number, time.time())

    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=10, min_available_nodes=10)
    rounds = int(context.run_config["rounds"])
    strategy.start(grid, ArrayRecord(lenet().state_dict()), rounds, evaluate_fn=note_time)
