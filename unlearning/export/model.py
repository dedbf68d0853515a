"""An exported model: its files, and the module that predicts from them."""

import json
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from unlearning.data.tables.completions import with_plain_breaks
from unlearning.data.tables.texts import tidied
from unlearning.errors import InputError, listing
from unlearning.export.adapters import adapter_files
from unlearning.export.files import DESCRIPTION, ONNX, TENSORS, TEXT_MODEL, opened
from unlearning.export.inputs import read_inputs, read_prompts, table_preprocessing, text_inputs
from unlearning.export.sources import Source, sources_of
from unlearning.models.architectures import Saved
from unlearning.models.forms import Form
from unlearning.models.pinned import restored_form
from unlearning.models.text import encoders
from unlearning.models.text.generation import completion
from unlearning.protocol.documents import Json
from unlearning.settings import EARLIER_DEFAULTS, Recipe, Value
from unlearning.summary import explaining
from unlearning.summary.rounded import SUMMARY, Summary, model_digest, summary_in
from unlearning.tasks.retrieve import Retrieve
from unlearning.tensors import Tensors, moved, under_prefix, with_prefix

FORMAT = 3  # it may have a summary and a link. A model of format 1 has the first reading.
_OF_THE_DATA = {"data", "exclude", "canary_target"}  # they may name paths and people
_PREDICTED_TOGETHER = 32  # files
_ROWS_AT_ONCE = 4096


def model_files(form: Form, published: Tensors, more: Json, onnx: bool = False) -> dict[str, bytes]:
    recipe = form.recipe
    network = form.network
    summary = form.summary if recipe.summarised else None
    tensors = with_prefix(network.weights, "base/") | with_prefix(published, "published/")
    copies = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    files = {TENSORS: safetensors.torch.save(copies, {"format": str(FORMAT)})}
    files |= {ONNX: onnx_of(form, published)} if onnx else {}
    files |= adapter_files(form, published) if recipe.task == "generate" else {}
    images = {"side": network.side, "channels": recipe.channels, "resize": "bicubic, stretched"}
    images |= {"mean": list(network.mean), "std": list(network.spread)}
    if recipe.text_encoder:
        encoder = form.task.text_model
        more = more | {"text_model": encoder.digest}
        for name, _ in encoder.checksums:
            files[f"{TEXT_MODEL}/{name}"] = (encoder.folder / name).read_bytes()
    description = {
        "format": FORMAT,
        "digest": model_digest(published, network.digest, summary),
        "task": recipe.task,
        "classes": list(recipe.class_names),
        "preprocessing": table_preprocessing(recipe) or images,
        **({SUMMARY: summary.model_dump(mode="json")} if summary else {}),
        **more,
        "recipe": recipe.model_dump(by_alias=True, exclude=_OF_THE_DATA)
        | {"weights": Path(recipe.weights).name},
        "architecture": network.description,
    }
    return files | {DESCRIPTION: (json.dumps(description, indent=2, default=str) + "\n").encode()}


def onnx_of(form: Form, published: Tensors) -> bytes:
    if not form.recipe.is_labelled:
        raise InputError(f"ONNX is not written for task={form.recipe.task}. Leave out --onnx.")
    if form.recipe.takes_tokens:
        raise InputError("ONNX is not written for a model of tokens. Leave out --onnx.")
    from unlearning.export.onnx import as_onnx  # slow to import

    return as_onnx(form, published)


def read_model(export: Path, allow: Sequence[str]) -> "ExportedModel":
    with ExitStack() as stack:
        directory = stack.enter_context(opened(export))
        model = _read_model(export, directory, allow)
        if (directory / TEXT_MODEL).exists():  # it is read only when it is first used
            weakref.finalize(model, stack.pop_all().close)
        return model


def _read_model(export: Path, directory: Path, allow: Sequence[str]) -> "ExportedModel":
    try:
        description = json.loads((directory / DESCRIPTION).read_bytes())
        if description["format"] > FORMAT:
            raise InputError(f"{export} was written by a newer fedforget. Upgrade to load it.")
        recipe = Recipe.model_validate(EARLIER_DEFAULTS | description["recipe"])
        scale = description["preprocessing"]
        # Not mapped, or a file that is copied over this one would change the loaded model.
        tensors = safetensors.torch.load((directory / TENSORS).read_bytes())
        expected = description["digest"]
        summary = summary_in(description)
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        RecursionError,
        safetensors.SafetensorError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{export} is no whole export ({cause}). Run `fedforget export`."
        ) from None
    if recipe.factory and recipe.factory not in allow:
        raise InputError(
            f"This model is built by importing {recipe.factory}. If you trust that code, name it "
            "in allow (on the command line, --allow)."
        )
    base = under_prefix(tensors, "base/")
    published = under_prefix(tensors, "published/")
    saved = Saved(base, scale.get("mean"), scale.get("std"), description.get("architecture"))
    form = restored_form(recipe, saved).under(summary)
    if model_digest(published, form.network.digest, summary) != expected:
        raise InputError(
            f"The model in {export} does not have the digest that it states. Export it again."
        )
    if "text_model" in description:  # an export of format 1 has none
        form.task.text_model = encoders.TextModel.at(directory.absolute() / TEXT_MODEL)
        if form.task.text_model.digest != description["text_model"]:
            raise InputError(
                f"{export / TEXT_MODEL} does not have the digest that the model states. "
                "Export it again."
            )
    return ExportedModel(form, published, expected)


class ExportedModel(nn.Module):
    """It takes pixels by row, channel, height and width; a table's cells; or texts' vectors.

    A classifier returns log-probabilities. `prepare` makes the inputs from files.
    """

    def __init__(self, form: Form, published: Tensors, digest: str) -> None:
        super().__init__()
        self.digest = digest
        self.task = form.recipe.task
        self.classes = list(form.recipe.class_names)
        self.columns = list(form.recipe.features)
        self._form = form
        self._published = published
        self._base = form.network.module  # a submodule, so that `to` moves it
        self.eval()

    def train(self, mode: bool = True) -> "ExportedModel":
        """It always predicts as it did when it was audited."""
        return super().train(False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Run the model on a batch.

        Args:
            inputs: What `prepare` returns: pixels from 0 to 255 by row, channel, height and width,
                a table's cells by row and column, or the vectors of `embed_text`.

        Returns:
            A classifier's log-probabilities, in the order of `classes`; the log-odds of each of
            several labels; a column of numeric labels; or another task's outputs.
        """
        return self._form.predicted(self._on_its_device(), inputs)

    def prepare(self, files: Any, settings: Mapping[str, Value] | None = None) -> Tensor:
        """Read files as training read them.

        Args:
            files: Image files; tables, for a model of a table or of texts; or `.npy` files, for a
                model of a Dataset's floats. It is one path or a list of them. In the place of a
                table's file it may be a DataFrame, a list of dicts, or a dict of cells or columns.
            settings: How to read them where that differs from training, such as `encoding`.

        Returns:
            One batch for `forward`, with a row for each image or each line of the tables.

        Raises:
            InputError: A file cannot be read or lacks a column, or this is a language model.
        """
        if not (sources := sources_of(files)):
            raise InputError("There is nothing to prepare. Give at least one file or row.")
        return self._read(sources, settings)[0]

    def predict(
        self, files: Any, settings: Mapping[str, Value] | None = None, *, explain: bool = False
    ) -> list[Json]:
        """Read files, and say what the model makes of each image or line.

        Args:
            files: As for `prepare`. A language model takes tables with a `prompt` or a `text`.
            settings: How to read them where that differs from training, such as `encoding`.
            explain: Add each row's `explanation`: what each column of a table adds to its result.

        Returns:
            For each row its `file` and the task's answer. A classifier gives the likeliest `class`,
            its `probability`, and the `probabilities` of all classes. A table's row has `flags` if
            any of its cells is unlike those of training.

        Raises:
            InputError: A file cannot be read or lacks a column, or the model cannot be explained.
        """
        summary = self._required_summary() if explain else None
        sources = sources_of(files)
        if self.task == "generate":
            asked = (read_prompts(one, self._form.recipe, settings or {}) for one in sources)
            return self.completed([row for rows in asked for row in rows])
        found = []
        for start in range(0, len(sources), _PREDICTED_TOGETHER):
            inputs, rows = self._read(sources[start : start + _PREDICTED_TOGETHER], settings)
            with torch.no_grad():
                outputs = torch.cat([self(some).cpu() for some in inputs.split(_ROWS_AT_ONCE)])
            for cells, output, about in zip(inputs, outputs, rows, strict=True):
                size = about.get("width", 0), about.get("height", 0)
                found.append(about | self._form.task.prediction(output, size))
                if summary:
                    found[-1]["explanation"] = self._explanation(summary, cells, output)
        return found

    def explain(self, of: str | None = None) -> list[Json]:
        """Say what a model of a table makes of each column.

        Args:
            of: The class whose log-odds are explained. By default it is the last of two.

        Returns:
            Each column's `name`, `importance` and `curve`, most important first. A curve has pairs
            of a cell and its effect. It is empty for words, and for many classes without `of`.

        Raises:
            InputError: The model has no summary of a table, or no such class.
        """
        if of is not None and of not in self.classes:
            raise InputError(f"The model has no class {of}. It has: {listing(self.classes)}.")
        usual = max(len(self.classes) - 1, 0) if len(self.classes) < 3 else None
        output = usual if of is None else self.classes.index(of)
        names = self._form.recipe.features
        return explaining.columns_of(self._effects, self._required_summary(), names, output)

    def _explanation(self, summary: Summary, cells: Tensor, output: Tensor) -> Json:
        """Of the likeliest class, or of the last of two, so that all rows share a direction."""
        place = 1 if len(self.classes) == 2 and self.task == "classify" else int(output.argmax())
        parts, baseline = explaining.contributions(self._effects, summary, cells)
        pairs = zip(self._form.recipe.features, parts[:, place].tolist(), strict=True)
        ranked = sorted(pairs, key=lambda pair: -abs(pair[1]))
        return {
            "of": f"log-odds of {self.classes[place]}" if self.classes else "value",
            "baseline": float(f"{baseline[place]:.5g}"),
            "columns": {name: float(f"{part:.4g}") for name, part in ranked},
        }

    def _effects(self, cells: Tensor) -> Tensor:
        return self._form.effects(self._on_its_device(), cells)

    def _required_summary(self) -> Summary:
        if not (self._form.summary and self._form.summary.columns):
            raise InputError(
                "Only a model that has a summary of a table's columns can be explained. One has "
                "none if it reads no table, is your own, or its sites hide their rows."
            )
        return self._form.summary

    def generate(self, text: str, *, is_prompt: bool = True) -> str:
        """Let a language model write, always with its likeliest token.

        Args:
            text: A prompt, as those of its training were.
            is_prompt: False for the beginning of a text, which it then goes on with.

        Returns:
            What follows, up to the model's own end or to `max-tokens` in all.

        Raises:
            InputError: It is no language model.
        """
        column = "prompt" if is_prompt else "text"
        (row,) = self.completed([{column: text}])
        return str(row["completion"])

    def completed(self, rows: Sequence[Json]) -> list[Json]:
        if self.task != "generate":
            raise InputError(f"Only a language model takes a prompt, and the task is {self.task}.")
        found = []
        published = self._on_its_device()
        console = Console(stderr=True)
        quiet = len(rows) < 2 or not console.is_terminal
        for row in track(rows, "Writing", console=console, transient=True, disable=quiet):
            (given,) = with_plain_breaks([row["prompt" if "prompt" in row else "text"]])
            written, cut_off = completion(self._form, published, given, "prompt" in row)
            found.append(row | {"completion": written, "cut_off": cut_off})
        return found

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        """Embed texts, for a retrieval model or a classifier of texts.

        Args:
            texts: The texts to compare with images, or to classify.

        Returns:
            A vector for each text. In retrieval, its product with an output of `forward` is their
            similarity. A classifier's `forward` takes them; they are tokens if it learnt by LoRA.

        Raises:
            InputError: The model takes no text.
        """
        if self._form.recipe.reads_text and self._form.recipe.is_labelled:
            return text_inputs(self._form, tidied(texts))
        if not isinstance(self._form.task, Retrieve):
            raise InputError("Only a model for retrieval, or a classifier of texts, embeds text.")
        return self._form.task.embedded(texts)

    def as_onnx(self) -> bytes:
        return onnx_of(self._form, self._published)

    def _on_its_device(self) -> Tensors:
        """The published tensors, where `to` has put the module."""
        network = self._form.network
        device = next(self._base.parameters()).device
        if device != network.device:
            network.move(device)
            self._published = moved(self._published, device)
        return self._published

    def _read(
        self, sources: Sequence[Source], settings: Mapping[str, Value] | None
    ) -> tuple[Tensor, list[Json]]:
        read = [read_inputs(one, self._form, settings or {}) for one in sources]
        return torch.cat([inputs for inputs, _ in read]), [
            one for _, file_rows in read for one in file_rows
        ]
