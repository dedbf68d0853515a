"""Flower's HTTP servers, which here leave it to their callers to close an idle connection.

Uvicorn closes one after 5 s, and httpx uses one again for just as long. On a busy machine the two
cross, and the call fails. Flower's own command does not repeat it.

Usage: python -m fedforget.launcher.keep_alive FLOWER_COMMAND ARGUMENTS...
"""

import sys
from importlib.metadata import entry_points
from typing import Any

import uvicorn

_IDLE_SECONDS = 3600


def keep_connections_open() -> None:
    configure = uvicorn.Config.__init__

    def patient(config: uvicorn.Config, *arguments: Any, **named: Any) -> None:
        configure(config, *arguments, **named)
        config.timeout_keep_alive = _IDLE_SECONDS

    uvicorn.Config.__init__ = patient  # type: ignore[method-assign, assignment]


def main() -> None:
    keep_connections_open()
    del sys.argv[0]
    entry_points(group="console_scripts")[sys.argv[0]].load()()


if __name__ == "__main__":
    main()
