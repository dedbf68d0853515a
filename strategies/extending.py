"""What another package needs to add a method. These names are public; examples/ uses them."""

from strategies.fedavg import TaskVectorStrategy, averaged, with_vector
from strategies.model import Model
from strategies.rounds import Round
from strategies.survey import Survey
from strategies.work import Cost
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.registry import Method
from unlearning.settings import Options
from unlearning.site import Site
from unlearning.tensors import Reply, counted

__all__ = [
    "Cost",
    "Method",
    "Model",
    "Options",
    "Reply",
    "Round",
    "Site",
    "Survey",
    "TaskVectorForm",
    "TaskVectorStrategy",
    "averaged",
    "counted",
    "train_vector",
    "with_vector",
]
