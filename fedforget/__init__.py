"""Federated unlearning on Flower. The names in `__all__` are public; all else is internal."""

from fedforget.client.connection import Connection, connect
from fedforget.client.loading import load
from fedforget.client.verifying import verify
from unlearning.errors import FedforgetError, InputError, WorkError

__all__ = ["Connection", "FedforgetError", "InputError", "WorkError", "connect", "load", "verify"]
