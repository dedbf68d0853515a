"""The errors that reach users. Each message names the cause and the fix."""

from collections.abc import Iterable


class FedforgetError(Exception):
    """Something that is reported in words, without a traceback."""

    exit_status = 1


class InputError(FedforgetError):
    """A setting, file or request is wrong. Nothing was changed."""

    exit_status = 2


class NotFound(InputError):
    """An id names nothing."""


class Declined(InputError):
    """A site will not take part in a model."""


class WorkError(FedforgetError):
    """The input was fine, but the work failed."""


class Unavailable(WorkError):
    """The work can go on once these clients, or their data, are back."""

    def __init__(self, message: str, clients: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.clients = sorted(clients)


class Obstructed(Unavailable):
    """A site lacks something that its engineer must provide, such as room on a disk."""


def from_client(client: str, text: str) -> str:
    """What concerns one client. It is one line, so that it can be kept from the others."""
    return f"Client {client}: {' '.join(text.splitlines())}"


def listing(names: Iterable[object], most: int = 30) -> str:
    """Join names for a message, cutting a long list short."""
    shown = [str(name) for name in names]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most} more"
    return ", ".join(shown)
