"""One epoch on a site's beats."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from heartbeats.task import Beats, net

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    model, beats = net(), Beats(int(context.node_config["partition-id"]))
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.AdamW(model.parameters(), float(context.run_config["lr"]))
    for traces, rhythms in DataLoader(beats, int(context.run_config["batch-size"]), shuffle=True):
        optimizer.zero_grad()
        (loss := cross_entropy(model(traces), rhythms)).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(beats), "loss": loss.item()})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
