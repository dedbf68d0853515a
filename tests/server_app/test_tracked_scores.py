"""Each round's scores in TensorBoard and MLflow."""

import socket

import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from server_app.report import tracking
from unlearning.errors import InputError
from unlearning.recipes.configuration import parse_settings


def from_tensorboard(directory):
    events = EventMultiplexer(size_guidance={"tensors": 0}).AddRunsFromDirectory(str(directory))
    events.Reload()
    return {
        run: {tag: [one.step for one in events.Tensors(run, tag)] for tag in found["tensors"]}
        for run, found in events.Runs().items()
    }


def from_mlflow(file):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{file}")
    runs = client.search_runs([client.get_experiment_by_name("fedforget").experiment_id])
    return {
        run.info.run_name: {
            tag: sorted(one.step for one in client.get_metric_history(run.info.run_id, tag))
            for tag in run.data.metrics
        }
        for run in runs
    }


@pytest.mark.parametrize(
    ("tracker", "read"), [("tensorboard", from_tensorboard), ("mlflow", from_mlflow)]
)
def test_trainings_make_one_run_and_a_request_its_own(tracker, read, federate, tmp_path):
    rig = federate(rounds=1, fused__rounds=2, fused__stop_early=False)
    with rig.server.events.tracked(f"{tracker}:{tmp_path / 'scores.db'}", "trial"):
        rig.train(2)
        rig.train(1)
        rig.forget("class:one")
    runs = read(tmp_path / "scores.db")
    trained = runs["trial/default/train"]
    assert (trained["loss"], trained["ra"], trained["ta"]) == ([2, 3, 4], [1, 2, 3], [3, 4])
    (adapted,) = (steps for run, steps in runs.items() if run.endswith("-adapt"))
    assert (adapted["loss"], adapted["ra"]) == ([1, 2], [0, 1])


@pytest.mark.parametrize(
    "setting",
    ["tensorboard", "wandb:runs", "mlflow:http://example.org", "mlflow:https://a:b@example.org"],
)
def test_setting_that_cannot_be_honoured_is_refused(setting):
    with pytest.raises(InputError, match="track"):
        parse_settings({"track": setting})


def test_tracker_that_does_not_answer_stops_the_start():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        setting = f"mlflow:http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match="track=none"), tracking.tracking(setting, "", print):
            pass


def test_tracker_that_breaks_holds_up_no_request(federate, tmp_path):
    rig = federate(rounds=1)
    with rig.server.events.tracked(f"tensorboard:{tmp_path / 'scores'}", "trial"):
        (tmp_path / "scores/trial").write_text("in the way")
        assert rig.forget("class:one")["status"] == "done"
    assert "were not tracked" in rig.state.events.read_text()
