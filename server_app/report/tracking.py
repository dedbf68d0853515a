"""Each round's scores, for TensorBoard or MLflow."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from unlearning.errors import InputError
from unlearning.extras import optional

Scores = Mapping[str, float | None]
Tracker = Callable[[str, int, Scores], object]  # it takes a run's name, a round and its scores
_EXPERIMENT = "fedforget"


class _TensorBoard:
    def __init__(self, directory: str) -> None:
        self._writer = optional("tensorboard.summary", "tensorboard").Writer
        self._directory = Path(directory).expanduser()
        self._directory.mkdir(parents=True, exist_ok=True)
        self._open: dict[str, Any] = {}

    def log(self, run: str, step: int, scores: Mapping[str, float]) -> None:
        if run not in self._open:
            self.close()
            self._open = {run: self._writer(str(self._directory / run))}
        for name, value in scores.items():
            self._open[run].add_scalar(name, value, step)
        self._open[run].flush()

    def close(self) -> None:
        for writer in self._open.values():
            writer.close()


class _MLflow:
    def __init__(self, place: str) -> None:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        self._metric = optional("mlflow.entities", "mlflow").Metric
        is_file = "://" not in place
        file = Path(place).expanduser().absolute()
        self._client = client = optional("mlflow", "mlflow").MlflowClient(
            f"sqlite:///{file}" if is_file else place
        )
        known = client.get_experiment_by_name(_EXPERIMENT)
        artifacts = file.with_suffix(".artifacts").as_uri() if is_file else None
        self._experiment = (
            known.experiment_id if known else client.create_experiment(_EXPERIMENT, artifacts)
        )
        self._run_id = cache(self._new_run)

    def _new_run(self, name: str) -> str:
        return str(self._client.create_run(self._experiment, run_name=name).info.run_id)

    def log(self, run: str, step: int, scores: Mapping[str, float]) -> None:
        now = int(1000 * time.time())
        metrics = [self._metric(name, value, now, step) for name, value in scores.items()]
        self._client.log_batch(self._run_id(run), metrics)
        self._client.set_terminated(self._run_id(run))  # the server may be killed at any moment

    def close(self) -> None:
        pass


def untracked(run: str, step: int, scores: Scores) -> None:
    pass


def _opened(setting: str) -> _TensorBoard | _MLflow:
    kind, _, place = setting.partition(":")
    try:
        return _TensorBoard(place) if kind == "tensorboard" else _MLflow(place)
    except InputError:
        raise
    except Exception as error:  # each library has errors of its own
        raise InputError(f"Cannot use {place}: {error}. Mend that, or set track=none.") from None


@contextmanager
def tracking(setting: str, federation: str, warn: Callable[[str], None]) -> Iterator[Tracker]:
    """It writes in a thread of its own, so that a slow or broken tracker holds up no erasure."""
    if setting == "none":
        yield untracked
        return
    sink = _opened(setting)
    warn = cache(warn)

    def write(run: str, step: int, scores: Scores) -> None:
        try:
            if known := {name: value for name, value in scores.items() if value is not None}:
                sink.log(f"{federation}/{run}", step, known)
        except Exception as error:
            warn(f"Scores of {run} were not tracked ({type(error).__name__}). Check {setting}")

    with ThreadPoolExecutor(1) as thread:
        yield lambda run, step, scores: thread.submit(write, run, step, scores)
        thread.submit(sink.close)
