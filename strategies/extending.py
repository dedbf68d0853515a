"""What another package needs to add a method. These names are public; examples/ uses them."""

from strategies.base.fedavg import TaskVectorStrategy, averaged
from strategies.base.rounds import Round
from strategies.messaging.context import Cost
from strategies.messaging.model import Model, with_vector
from strategies.queries.locating import LocateResult
from unlearning.local.objective import criterion
from unlearning.local.site import Site
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.registry import Method
from unlearning.settings import TRAINING, Options
from unlearning.tensors import Reply, counted

__all__ = [
    "TRAINING",
    "Cost",
    "LocateResult",
    "Method",
    "Model",
    "Options",
    "Reply",
    "Round",
    "Site",
    "TaskVectorForm",
    "TaskVectorStrategy",
    "averaged",
    "counted",
    "criterion",
    "train_vector",
    "with_vector",
]
