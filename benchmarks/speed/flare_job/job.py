"""Usage: python job.py DIRECTORY CLIENTS ROUNDS"""

import sys

from net import LeNet
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv

directory, clients, rounds = sys.argv[1], *map(int, sys.argv[2:])
FedAvgRecipe(
    model=LeNet(),
    min_clients=clients,
    num_rounds=rounds,
    train_script="train.py",
    train_args=directory,
).execute(SimEnv(num_clients=clients, workspace_root=f"{directory}/workspace"))
