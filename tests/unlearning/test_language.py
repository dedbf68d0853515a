"""LoRA and language models, on tiny models of the real architectures."""

import csv
import json
import math
import random
import re
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import fedforget
from fedforget.client import downloading
from server_app.export import export_files
from tests.support import samples, small_hub
from tests.support.rig import OPERATOR, Rig, deployed
from tests.support.suites import slow
from unlearning.audits.verdict import Measurements, Ranks, judge
from unlearning.data.opening import open_source
from unlearning.data.reading import Reading
from unlearning.data.source import Description
from unlearning.errors import InputError
from unlearning.methods import ascent
from unlearning.models.lora import is_lora
from unlearning.models.text.tokenizing import CONTEXT, PADDING, SCORED
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.registry import METHODS, load_method
from unlearning.rehearsal.__main__ import main as rehearse
from unlearning.rows.canary import planted
from unlearning.tasks.base import load_task

COLOURS = {"sky": "blue", "grass": "green", "snow": "white"}
QUICK = {"task": "generate", "partition": "iid", "rounds": 2, "lr": 0.02, "min_count": 4}
QUICK |= {"batch_size": 16, "fedwiper__shards": 2, "max_drop": 1e6}
WITH_LORA = [name for name in METHODS if "lora-rank" in load_method(name).honours]


def answers(people=8, each=12):
    """Each person has a word of their own, which only training on their rows can teach."""
    draws = random.Random(0)
    words = ["".join(draws.choices("bcdfhjkmpqvxz", k=6)) for _ in range(people)]
    return [
        {"id": f"{person}-{n}", "subject": f"person-{person}"}
        | {"prompt": f"{thing}?", "completion": f"{COLOURS[thing]} {word}"}
        for person, word in enumerate(words)
        for n, thing in enumerate(draws.choices([*COLOURS], k=each))
    ]


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    return {kind: small_hub.token_model(folder / kind, kind) for kind in ("gpt2", "llama", "bert")}


@pytest.fixture(scope="module")
def tokenizer(hub):
    return load_task(recipe_of(hub["gpt2"], **{"max-tokens": 32})).tokenizer


@pytest.fixture
def tune(hub, tmp_path):
    rigs = []

    def make(rows=None, kind="gpt2", nodes=2, **settings):
        data = written(tmp_path / f"{len(rigs)}.jsonl", rows or answers())
        own = QUICK | {"model": hub[kind], "data": data} | settings
        rigs.append(Rig(tmp_path / f"state-{len(rigs)}", nodes, **own))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


def recipe_of(model, **given):
    settings = parse_settings({"model": model, "task": "generate", "method": "retrain"} | given)
    return complete(settings, [Description((), 0, text=True)]).recipe()


@pytest.mark.parametrize(
    ("method", "kind"),
    [("fedwiper", "gpt2"), pytest.param("retrain", "llama", marks=pytest.mark.slow)],
)
def test_forgetting_a_person_gives_the_model_that_never_had_them(method, kind, tune):
    rig = tune(kind=kind, method=method)
    request = rig.forget("subject:person-3")
    rest = [row for row in reversed(answers()) if row["subject"] != "person-3"]
    assert request["model_before"] != request["model_after"]
    assert request["model_after"] == tune(rest, kind, method=method, order_seed=3).digest
    assert (request["guarantee"], request["score"]) == ("exact", "perplexity")
    assert method == "retrain" or len(request["findings"]["shards"]) == 1
    assert request["metrics"]["unlearned"]["fa"] > request["metrics"]["original"]["fa"]
    assert all(map(is_lora, rig.model.tensors()))


def test_sites_with_files_train_as_a_simulation_does(tune, tmp_path):
    rows = [row | {"site": "north" if row["id"] < "4" else "south"} for row in answers()]
    files = {
        site: written(tmp_path / f"{site}.jsonl", [row for row in rows if row["site"] == site])
        for site in ("north", "south")
    }
    own = {"method": "fedwiper", "rounds": 1}
    simulated = tune(rows, partition="column:site", **own)
    assert tune(nodes=deployed(tmp_path, files), **own).digest == simulated.digest


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_perplexity_is_that_of_the_plain_model_on_the_completions(kind, hub):
    form = load_method("retrain").form(recipe_of(hub[kind]))
    plain = transformers.AutoModelForCausalLM.from_pretrained(hub[kind].removeprefix("hf:"))
    rows = torch.from_numpy(form.task.tokenizer.rows([("sky?", "blue"), ("", "a longer text")]))
    outputs, scored = form.outputs({}, rows), rows[:, 1] == SCORED
    assert scored.sum(1).tolist() == [len("blue") + 1, len("a longer text") + 1]
    tokens = rows[:, 0].long()
    expected = plain(input_ids=tokens, labels=tokens.masked_fill(~scored, -100)).loss.item()
    tally = form.task.tallies(outputs, scored).sum(0)
    assert form.task.score(tally, 2) == pytest.approx(math.exp(expected), rel=1e-3)


@given(prompt=st.text(max_size=40), completion=st.text(min_size=1, max_size=40))
def test_row_keeps_some_of_both_and_spelt_tokens_stay_text(tokenizer, prompt, completion):
    ((tokens, roles),) = tokenizer.rows([(prompt, f"<|end|>{completion}")])
    assert roles.tolist() == sorted(roles, key=[CONTEXT, SCORED, PADDING].index)
    assert (roles == CONTEXT).sum() >= min(len(prompt), 15) + 1
    assert tokenizer.text(tokens[roles == SCORED]).startswith("<|end|>")


def test_secret_shows_until_it_is_forgotten_exactly(tune):
    own = {"method": "retrain", "canary": "secret", "forget": "subject:person-1", "compare": True}
    rig = tune(answers(4, 30), rounds=6, batch_size=8, **own)
    (request,) = rig.status()["requests"]
    ranks = {name: one["secret_rank"] for name, one in request["metrics"].items()}
    assert ranks["original"] <= 3
    assert ranks["unlearned"] == ranks["retrain"] > 30
    tests = {test["test"]: test for test in request["audit"]["tests"]}
    assert (tests["exposure"]["outcome"], tests["exposure"]["rows"]) == ("cleared", 1000)
    assert tests["membership-rmia"]["original"] > 0.8
    assert tests["membership-rmia"]["unlearned"] == 0.5
    assert request["audit"]["verdict"] == "exact"
    report = fedforget.connect(rig.directory).report(rig.directory / "page.html")
    assert "Planted secret" in (rig.directory / "page.html").read_text(), report


@pytest.mark.parametrize("method", ["finetune", *slow("fused")])
def test_audit_finds_what_a_weak_method_leaves(method, tune):
    own = {"method": method, "canary": "secret", "forget": "subject:person-1", "compare": True}
    own |= {"finetune__rounds": 1, "fused__rounds": 1, "audits": "membership"}
    rig = tune(answers(4, 30), rounds=6, batch_size=8, **own)
    (request,) = rig.status()["requests"]
    outcomes = {test["test"]: test["outcome"] for test in request["audit"]["tests"]}
    assert request["model_before"] != request["model_after"]
    assert request["audit"]["verdict"] == outcomes["exposure"] == "detected"


@pytest.mark.parametrize(
    ("ranks", "outcome"),
    [
        ([1, 1, 400], "detected"),
        ([1, 3], "detected"),
        ([1, 60, 400], "unclear"),
        ([1, 300, 900], "cleared"),
        ([1, 40, 40], "cleared"),
        ([1, 1000, 400], "over-forgotten"),
        ([1, 1000, 1000], "cleared"),
        ([200, 400, 400], "powerless"),
        ([2, 2, 2], "powerless"),
    ],
)
def test_outcome_of_a_secrets_rank(ranks, outcome):
    (test,) = judge(Measurements(len(ranks), secret=Ranks(ranks, 1000)), 0.05)["tests"]
    assert test["outcome"] == outcome


@pytest.mark.parametrize(("learnt", "climbs"), [(15, True), (25, False)])
def test_ascent_allows_for_hard_texts_and_a_planted_secret(learnt, climbs, tune, monkeypatch):
    def perplexity(site, model, rows):
        """Training has halved that of held-out text, so the person's would be 20 if unseen."""
        assert not planted(rows, site.recipe, site.client).any()
        held_out, own = (10, learnt) if model else (20, 40)
        return held_out if rows["held_out"].all() else own

    monkeypatch.setattr(ascent, "score_of", perplexity)
    own = {"method": "gradient-ascent", "canary": "secret", "forget": "subject:person-1"}
    own |= {"gradient_ascent__recovery_rounds": 0, "gradient_ascent__steps": 2}
    (request,) = tune(answers(4, 30), audits="none", **own).status()["requests"]
    before, after = (request["metrics"][model]["fa"] for model in ("original", "unlearned"))
    assert request["status"] == "done" and (after > before) == climbs


def test_ascent_raises_perplexity_and_is_held_to_max_drop(tune):
    own = {"gradient_ascent__recovery_rounds": 0, "gradient_ascent__until": 100, "audits": "none"}
    own |= {"max_drop": 5, "fallback": "none"}
    rig = tune(method="retrain", rounds=4, gradient_ascent__lr=0.1, **own)
    before, request = rig.digest, rig.forget("subject:person-3", method="gradient-ascent")
    assert (request["status"], rig.digest) == ("failed", before)
    assert "perplexity would rise" in request["error"]


@pytest.mark.parametrize(
    ("method", "kind"), [("fedwiper", "gpt2"), ("fused", "llama")], ids=["voted", "task-vector"]
)
def test_peft_loads_the_export_and_writes_the_same(method, kind, tune, hub, tmp_path, command):
    rig = tune(kind=kind, method=method, rounds=8, audits="none", fused__rounds=1)
    request, out = rig.forget("subject:person-3"), tmp_path / "out"
    assert downloading.verified(export_files(rig.state, rig.ledger), tmp_path / "no.pub")
    (out / "adapters/shard-9").mkdir(parents=True)
    fedforget.connect(rig.directory).export(out)
    folders = sorted((out / "adapters").iterdir())
    assert [one.name for one in folders] == (
        ["shard-0", "shard-1"] if method == "fedwiper" else ["default"]
    )

    tokenizer = transformers.AutoTokenizer.from_pretrained(out / "text-model")
    models = [peft.AutoPeftModelForCausalLM.from_pretrained(folder) for folder in folders]
    model = fedforget.load(out)
    assert model.digest == request["model_after"]
    start = tokenizer.bos_token or tokenizer.eos_token
    answer = model.generate("sky?")
    assert answer.startswith("blue")
    whole = answer.partition("\ufffd")[0]  # it may write bytes that are no text
    tokens = tokenizer(f"{start}sky?\n{whole}", return_tensors="pt").input_ids
    with torch.no_grad():
        votes = torch.stack([one(tokens).logits[0].softmax(1) for one in models]).mean(0)
    chosen = votes[:-1].gather(1, tokens[0, 1:, None])[5:, 0]
    assert torch.allclose(chosen, votes[5:-1].max(1).values, atol=1e-4)

    assert model.generate("sky?\nblu", is_prompt=False) == answer[3:]
    assert command("predict", out, "--prompt", "sky?").out.startswith(answer)
    (tmp_path / "asked.csv").write_text("\ufeffID;Prompt\r\n7;sky?\r\n;\r\n")
    command("predict", out, tmp_path / "asked.csv", "--out", tmp_path / "said.csv")
    (row,) = csv.DictReader((tmp_path / "said.csv").read_text("utf-8-sig").splitlines())
    assert (row["id"], row["completion"]) == ("7", answer)
    assert "last 24 tokens" in command("predict", out, "--prompt", "sky " * 20).err
    assert "%" not in command("status", "--state", rig.directory).out.partition("Verdict")[0]
    if method == "fused":
        page = (Path(__file__).parents[2] / "docs/language-models.md").read_text()
        exec(re.findall(r"```python\n(.*?)```", page, re.S)[0].replace("model/", f"{out}/"))
    else:
        merged, names = models[0], ["default", "other"]
        merged.load_adapter(folders[1], "other")
        merged.add_weighted_adapter(names, [0.5, 0.5], "both", combination_type="cat")
        layer = next(one for one in merged.modules() if hasattr(one, "get_delta_weight"))
        mean = sum(map(layer.get_delta_weight, names)) / 2
        assert mean.any() and torch.allclose(layer.get_delta_weight("both"), mean, atol=1e-5)


def test_state_goes_on_without_the_hub(tune, hub, tmp_path):
    own = shutil.copytree(hub["gpt2"].removeprefix("hf:"), tmp_path / "own")
    rig = tune(method="retrain", model=f"hf:{own}", rounds=1)
    twin = tune(method="retrain", rounds=1)
    shutil.rmtree(own)
    assert rig.open().train()["status"] == twin.train()["status"] == "done"
    assert rig.digest == twin.digest


def test_purge_leaves_no_token_of_the_person(tune):
    rig, own = tune(method="fedwiper", rounds=1), answers()[3 * 12]
    tokens = rig.server.model.form.task.tokenizer.opening(own["completion"].split()[1])[1:]
    trace = np.array(tokens, np.int32).tobytes()
    assert trace in samples.bytes_under(rig.directory)
    request = rig.forget(f"subject:{own['subject']}")
    rig.purge()
    assert rig.status(request["id"])["erased"]
    assert trace not in samples.bytes_under(rig.directory)


def test_untidy_table_gives_the_rows_of_the_clean_one(tmp_path):
    rows = [row | {"completion": f'{row["completion"]};\n"so"'} for row in answers(2, 3)]
    with (tmp_path / "untidy.csv").open("w", encoding="utf-8-sig", newline="") as file:
        lines = ([cell.replace("\n", "\r\n") for cell in row.values()] for row in rows)
        header = ["ID", "Subject", " Prompt", "COMPLETION"]
        csv.writer(file, delimiter=";").writerows([["Export"], [], header, *lines, [""] * 4])
    reading = Reading.of(parse_settings({"task": "generate"}))
    clean, untidy = (
        open_source(data, "generate", reading)
        for data in (written(tmp_path / "clean.jsonl", rows), str(tmp_path / "untidy.csv"))
    )
    assert (clean.ids, clean.contents, clean.subjects) == (
        untidy.ids,
        untidy.contents,
        untidy.subjects,
    )


@pytest.mark.parametrize(
    ("row", "given", "expected"),
    [
        ({"text": "all"}, {}, ["", "all"]),
        ({"q": "a", "r": "b"}, {"prompt-column": "q", "completion-column": "r"}, ["a", "b"]),
        ({"prompt": "a", "completion": "b", "text": "c"}, {"text-column": "text"}, ["", "c"]),
        ({"prompt": "a", "completion": "b", "text": "c"}, {}, "Say which"),
        ({"prompt": "a"}, {}, "no column completion"),
        ({"question": "a"}, {}, "no column completion or text"),
        ({"prompt": "a", "completion": " "}, {}, "completion in line 1 .* is empty"),
        ({"prompt": [{"role": "user"}], "completion": "b"}, {}, "one text or number a row"),
        ({"text": "a", "kind": "b"}, {"label-column": "kind"}, "cannot apply"),
    ],
)
def test_columns_to_learn_from(row, given, expected, tmp_path):
    reading = Reading.of(parse_settings({"task": "generate"} | given))
    data = written(tmp_path / "rows.jsonl", [row])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            open_source(data, "generate", reading)
    else:
        (pairs,) = open_source(data, "generate", reading).decode(np.arange(1), 0)
        assert pairs.tolist() == [expected]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"model": "auto"}, "pretrained language model"),
        ({"model": "bert"}, "no causal language model"),
        ({"method": "analytic"}, "cannot do task=generate"),
        ({"max-tokens": 64}, "up to 48 tokens"),
        ({"lora-targets": "q_proj"}, "end in: c_attn, c_proj, c_fc"),
        ({"freeze": "model"}, "no stages to freeze"),
        ({"augment": "flip-crop"}, "not for tables or texts"),
        ({"class-weights": "balanced"}, "for task=classify"),
        ({"classes": "a,b"}, "has no classes"),
        ({"canary": "label-flip"}, "Use canary=secret"),
        ({"method": "fedwiper", "fedwiper.stages": "h"}, "lora-targets places"),
    ],
)
def test_what_a_language_model_cannot_keep_to_is_refused(given, words, hub):
    model = given.get("model", "gpt2")
    with pytest.raises(InputError, match=words):
        recipe = recipe_of(**given | {"model": hub.get(model, model)})
        load_method(recipe.method).form(recipe)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"lora-rank": 4}, "adapts a pretrained model"),
        ({"lora-alpha": 4}, "Set lora-rank too"),
        ({"max-tokens": 32}, "max-tokens is for texts"),
        ({"canary": "secret"}, "only with task=generate"),
        ({"lora-rank": 4, "model": "timm:resnet18", "method": "analytic"}, "honour lora-rank"),
    ],
)
def test_lora_is_refused_where_it_cannot_apply(given, words):
    with pytest.raises(InputError, match=words):
        complete(parse_settings(given), [Description(("a", "b"), 8)])


@pytest.mark.parametrize(
    "method", ["fused", "fedwiper", *slow(*sorted({*WITH_LORA} - {"fused", "fedwiper"}))]
)
def test_gradient_methods_classify_texts(method, tune, tmp_path):
    rows = [row | {"label": row["prompt"], "text": row["completion"]} for row in answers(12)]
    own = {"task": "classify", "text_column": "text", "lora_rank": 4, "audits": "none"}
    own |= {"audits": "probe,relearning", "compare": True} if method == "fused" else {}
    rows = [row | {"subject": ""} for row in rows]  # so that each class has held-out rows
    rig = tune(rows, "bert", 3, method=method, rounds=6, sata__floor=50, **own)
    fedforget.connect(rig.directory).export(tmp_path / "out")
    (tmp_path / "new.csv").write_text("text\ngreen bcdfhj\nwhite bcdfhj\n")
    predicted = fedforget.load(tmp_path / "out").predict([tmp_path / "new.csv"])
    assert [one["class"] for one in predicted] == ["grass?", "snow?"]
    request = rig.forget("class:sky?" if "class" in load_method(method).targets else "client:1")
    assert request["model_after"] not in (None, request["model_before"]), request["error"]
    if method == "fused":
        assert {"probe", "relearning"} <= {test["test"] for test in request["audit"]["tests"]}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["retrain", "fedwiper"])
def test_classifier_of_texts_takes_a_new_class_without_the_hub(method, tune, hub, tmp_path):
    own = shutil.copytree(hub["bert"].removeprefix("hf:"), tmp_path / "own")
    rows = [row | {"label": row["prompt"], "text": row["completion"]} for row in answers()]
    given = {"task": "classify", "text_column": "text", "lora_rank": 4, "method": method}
    twin = tune(rows, "bert", classes="grass?,rain?,sky?,snow?", **given)
    rig = tune(rows, model=f"hf:{own}", **given)
    shutil.rmtree(own)
    rig.api.train(OPERATOR, 1, ["rain?"])
    rig.drain()
    twin.train()
    assert rig.digest == twin.digest


@pytest.mark.parametrize("method", ["retrain", *slow("fedwiper")])
@pytest.mark.parametrize("source", ["hf", *slow("timm")])
def test_image_model_trains_only_adapters_and_its_head(source, method, federate, tmp_path):
    own = {"model": small_hub.vision_model(tmp_path / "vit"), "image_size": 16}
    if source == "timm":
        own = {
            "model": "timm:resnet10t",
            "weights": small_hub.timm_weights(tmp_path),
            "image_size": 32,
        }
    own |= {"method": method, "lora_rank": 2, "nodes": 2, "limit": 100, "rounds": 2}
    rig = federate(**own)
    head = rig.server.model.form.network.head
    others = [name for name in rig.model.tensors() if not is_lora(name)]
    assert others and all(name.startswith(head) or "/head/" in name for name in others)
    assert any(tensor.any() for name, tensor in rig.model.tensors().items() if "lora_B" in name)
    assert rig.forget("class:one")["model_after"] == federate(**own, exclude="class:one").digest
    fedforget.connect(rig.directory).export(tmp_path / "out", onnx=source == "timm")
    assert fedforget.load(tmp_path / "out").digest == rig.digest


def test_language_model_can_be_rehearsed(hub, capsys):
    assert rehearse(["device=cpu", "task=generate", f"model={hub['gpt2']}", "--rows=8"]) == 0
    out = capsys.readouterr().out
    assert "retrain.inspect-tokens" in out and " 0 could not be run" in out
