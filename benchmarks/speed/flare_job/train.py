"""A site of FLARE. Its rows are tensors in memory, which is the quickest way to give them."""

import sys

import nvflare.client as flare
import torch
from net import LeNet

torch.set_num_threads(1)
flare.init()
images, labels = torch.load(f"{sys.argv[1]}/{flare.get_site_name()}.pt")
model = LeNet()
while flare.is_running():
    model.load_state_dict(flare.receive().params)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    batches = torch.randperm(len(labels)).split(64)
    for batch in batches:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
    steps = {"NUM_STEPS_CURRENT_ROUND": len(batches)}
    flare.send(flare.FLModel(params=model.state_dict(), meta=steps))
