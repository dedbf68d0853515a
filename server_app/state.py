"""The layout of a state directory. The command line uses it too, so it imports little."""

import fcntl
import hashlib
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from unlearning.errors import InputError
from unlearning.io.files import make_private_directory, remove_partial_files, write_file
from unlearning.protocol.places import ADDED, home_of

SERVING_DEFAULT = Path("fedforget-state")
RUNS = Path("fedforget-runs")


class State:
    def __init__(self, directory: Path | str) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self.ledger = self.directory / "ledger.db"
        self.models = self.directory / "models"
        self.base = self.directory / "base"
        self.added = self.directory / ADDED
        self.keys = self.directory / "keys"
        self.pseudonym_key = self.keys / "pseudonyms.key"
        self.authority_key = self.keys / "ca.key"
        self.signing_key = self.keys / "receipts.key"
        self.console_authority_key = self.keys / "console-ca.pem"  # with its certificate
        self.console_authority = self.directory / "console-ca.crt"
        self.certificate = self.keys / "server.pem"  # a kit's, with its key
        self.superlink = self.directory / "superlink"
        self.summary = self.directory / "summary.json"
        self.report = self.directory / "report.html"
        self.events = self.directory / "events.jsonl"
        self.last_crash = self.directory / "last-crash.log"
        self.public_key = self.directory / "receipts.pub"
        self.operator_profile = self.directory / "operator.json"
        self.authority = self.directory / "ca.crt"
        self.address = self.directory / "address"
        self._mark = self.directory / "confirmed"
        self.reserve = self.directory / "reserve"
        self.server_lock = self.directory / "server.lock"
        self.service_lock = self.directory / "service.lock"
        self.launcher_lock = self.directory / "launcher.lock"

    def of(self, model: str) -> "State":
        """With that model's `models` and `base`."""
        view = State(self.directory)
        home = home_of(self.directory, model)
        view.models = home / "models"
        view.base = home / "base"
        return view

    @classmethod
    def for_run(cls, setting: str, serve: bool | str) -> "State":
        """The directory that the `state` setting names, or the default."""
        fresh = RUNS / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        return cls(setting or (SERVING_DEFAULT if serve else fresh))

    @classmethod
    def existing(cls, directory: Path | str | None) -> "State":
        """The given state; by default the served one here, or else the latest run."""
        runs = sorted(path.parent for path in RUNS.glob("*/ledger.db"))
        default = runs[-1] if runs and not SERVING_DEFAULT.exists() else SERVING_DEFAULT
        state = cls(directory or default)
        if any((state.directory / name).exists() for name in ("site.db", "node.json")):
            raise InputError(
                f"{state.directory} is a site's state, which holds no model or request. Give the "
                "server's with --state, or the site's profile with --profile."
            )
        if not state.ledger.exists() and not is_held(state.launcher_lock):
            raise InputError(
                f"There is no federation in {state.directory}. Give its directory with --state, "
                "or a remote one's profile with --profile."
            )
        return state

    def create(self) -> None:
        """Make the directory, unless it is somebody else's: a purge deletes files in it."""
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            ours = self.keys.exists() or self.ledger.exists()
            if not ours and any(path.name != "lost+found" for path in self.directory.iterdir()):
                raise InputError(
                    f"{self.directory} holds other files and no federation. Give a new or empty "
                    "directory as state."
                )
            make_private_directory(self.directory)
            self.keys.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot use {self.directory} as the state directory: {error.strerror}. "
                "Give another as state."
            ) from None

    def secret(self) -> bytes:
        """The key of the pseudonyms, made on first use."""
        path = self.pseudonym_key
        if not path.exists():
            if self.ledger.exists():
                raise InputError(f"{path} is missing. Restore it from a backup.")
            write_file(path, secrets.token_hex(32))
        if not re.fullmatch(rb"[0-9a-f]{64}", key := path.read_bytes().strip()):
            raise InputError(f"{path} is damaged. Restore it from a backup.")
        return bytes.fromhex(key.decode())

    def webhook_secret(self, url: str) -> Path:
        """Each address has its own, or one receiver could forge notifications for another."""
        name = f"{urlsplit(url).hostname}-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
        return self.keys / f"webhook-{name}.secret"

    @property
    def identity(self) -> str:
        """It differs in any copy, since no program can set the time of a file's last change."""
        if not self._mark.exists():  # in format 1
            return str(self.ledger.stat().st_ino)
        status = self._mark.stat()
        return f"{self._mark.read_bytes().hex()}:{status.st_ino}:{status.st_ctime_ns}"

    def new_identity(self) -> str:
        write_file(self._mark, secrets.token_bytes(16))
        return self.identity

    def remove_partial_files(self) -> None:
        """Not in `clients`, where one may be at work."""
        for directory in (self.directory, self.models, self.keys, *self.added.glob("*/models")):
            remove_partial_files(directory, "")


@contextmanager
def holding(lock: Path) -> Iterator[None]:
    """Hold a lock that the system releases when this process dies, however it does."""
    with lock.open("a") as file:
        for attempts_left in reversed(range(20)):  # `is_held` takes the lock for an instant
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not attempts_left:
                    raise InputError(
                        f"Another server is using {lock.parent}. Stop it first, or give another "
                        "directory as state."
                    ) from None
                time.sleep(0.05)
        yield


def is_held(lock: Path) -> bool:
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
