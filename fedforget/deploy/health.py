"""A supervisor's sign of life, for container probes, and a site's notice to its engineer."""

import time
from contextlib import suppress
from pathlib import Path

from server_app.report import terminal
from server_app.state import is_held
from unlearning.errors import WorkError
from unlearning.protocol.advice import with_options

READY = "ready"
PROFILE_PATH = "profile-path"  # in a node's state, so that a notice's commands can name it
_BEAT_SECONDS = 5
_STALE_SECONDS = 180  # a SuperLink may take two minutes to start


class Pulse:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "health"
        self._condition = ""
        self._at = 0.0
        self.beat("starting")

    def beat(self, condition: str) -> None:
        if condition != self._condition or time.monotonic() > self._at + _BEAT_SECONDS:
            self._condition = condition
            self._at = time.monotonic()
            with suppress(OSError):
                self._path.write_text(condition)


def read_notice(directory: Path, name: str = "notice.txt") -> str:
    """What the ClientApp wants the site to know at present, if anything."""
    try:
        return (directory / name).read_text("utf-8", errors="replace").strip()
    except OSError:
        return ""


def read_notices(directory: Path, name: str = "notice.txt") -> str:
    """Those about all of a site's models."""
    homes = (directory, *sorted(directory.glob("models/*")))
    return "\n".join(dict.fromkeys(filter(None, (read_notice(home, name) for home in homes))))


def with_profile(notice: str, directory: Path) -> str:
    profile = read_notice(directory, PROFILE_PATH)
    return with_options(notice, ["--profile", profile]) if profile else notice


def require_healthy(directory: Path, ready: bool) -> None:
    """A notice is shown, but is no failure: a restart would not mend its cause."""
    if notice := read_notices(directory):
        terminal.say(with_profile(notice, directory))
    path = directory / "health"
    if not is_held(directory / "launcher.lock") or not path.exists():
        raise WorkError(f"No kit is running on {directory}. Run `fedforget start`.")
    if time.time() - path.stat().st_mtime > _STALE_SECONDS:
        raise WorkError(f"The supervisor of {directory} hangs. Restart it.")
    if ready and (condition := path.read_text()) != READY:
        raise WorkError(f"It is not ready: {condition.rstrip('.')}.")
