"""An exported model: its files, and the module that predicts from them."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from unlearning.data.images import decode_image, image_size
from unlearning.data.problems import BadData
from unlearning.data.samples import Sample, read_file
from unlearning.data.tables import numbers_in
from unlearning.documents import Json
from unlearning.errors import InputError, listing
from unlearning.io import delimited
from unlearning.io.files import write_file
from unlearning.models import text
from unlearning.models.architectures import Saved
from unlearning.models.forms import Form
from unlearning.models.pinned import restored_form
from unlearning.settings import Recipe
from unlearning.tasks.retrieve import Retrieve
from unlearning.tensors import Tensors, digest, moved, under_prefix, with_prefix

FORMAT = 1
DESCRIPTION, TENSORS, TEXT_MODEL = "model.json", "model.safetensors", text.FOLDER
_OF_THE_DATA = {"data", "exclude", "canary_target"}  # they may name paths and people
_PREDICTED_TOGETHER = 32


def write_model(directory: Path, form: Form, published: Tensors, more: Json) -> Json:
    """The description is written last, so a directory that has one is whole."""
    recipe, network = form.recipe, form.network
    tensors = with_prefix(network.weights, "base/") | with_prefix(published, "published/")
    own = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    write_file(directory / TENSORS, safetensors.torch.save(own, {"format": str(FORMAT)}))
    images = {"side": network.side, "channels": recipe.channels, "resize": "bicubic, stretched"}
    images |= {"mean": list(network.mean), "std": list(network.spread)}
    if isinstance(form.task, Retrieve):
        more = more | {"text_model": form.task.text_model.copied(directory / TEXT_MODEL).digest}
    description = {
        "format": FORMAT,
        "digest": digest(published, network.digest),
        "task": recipe.task,
        "classes": list(recipe.class_names),
        "preprocessing": {"features": list(recipe.features), "transform": "asinh"}
        if recipe.features
        else images,
        **more,
        "recipe": recipe.model_dump(by_alias=True, exclude=_OF_THE_DATA)
        | {"weights": Path(recipe.weights).name},
        "architecture": network.description,
    }
    write_file(directory / DESCRIPTION, json.dumps(description, indent=2, default=str) + "\n")
    return description


def read_model(directory: Path, allow: Sequence[str]) -> "ExportedModel":
    try:
        description = json.loads((directory / DESCRIPTION).read_bytes())
        if description["format"] > FORMAT:
            raise InputError(f"{directory} was written by a newer fedforget. Upgrade to load it.")
        recipe, scale = Recipe.model_validate(description["recipe"]), description["preprocessing"]
        tensors, expected = safetensors.torch.load_file(directory / TENSORS), description["digest"]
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
            f"{directory} is no whole export ({cause}). Run `fedforget export`."
        ) from None
    if recipe.factory and recipe.factory not in allow:
        raise InputError(
            f"This model is built by importing {recipe.factory}. If you trust that code, name it "
            "in allow (on the command line, --allow)."
        )
    base, published = under_prefix(tensors, "base/"), under_prefix(tensors, "published/")
    saved = Saved(base, scale.get("mean"), scale.get("std"), description.get("architecture"))
    form = restored_form(recipe, saved)
    if digest(published, form.network.digest) != expected:
        raise InputError(
            f"The model in {directory} does not have the digest that it states. Export it again."
        )
    if isinstance(form.task, Retrieve) and "text_model" in description:  # 0.1.0 wrote none
        form.task.text_model = text.TextModel.at(directory.absolute() / TEXT_MODEL)
        if form.task.text_model.digest != description["text_model"]:
            raise InputError(
                f"{directory / TEXT_MODEL} does not have the digest that the model states. "
                "Export it again."
            )
    return ExportedModel(form, published, expected)


class ExportedModel(nn.Module):
    """It takes pixels from 0 to 255 by row, channel, height and width; or a table's numbers.

    A classifier returns log-probabilities. `prepare` makes the inputs from files.
    """

    def __init__(self, form: Form, published: Tensors, model_digest: str) -> None:
        super().__init__()
        self.digest = model_digest
        self.task = form.recipe.task
        self.classes = list(form.recipe.class_names)
        self._form, self._published = form, published
        self._base = form.network.module  # a submodule, so that `to` moves it
        self.eval()

    def train(self, mode: bool = True) -> "ExportedModel":
        """It always predicts as it did when it was audited."""
        return super().train(False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Run the model on a batch.

        Args:
            inputs: What `prepare` returns: pixels from 0 to 255 by row, channel, height and width,
                or a table's numbers by row and column.

        Returns:
            A classifier's log-probabilities, in the order of `classes`; or another task's outputs.
        """
        form, device = self._form, next(self._base.parameters()).device
        if device != form.network.device:
            form.network.move(device)
            self._published = moved(self._published, device)
        outputs = form.outputs(self._published, inputs)
        return form.log_probabilities(outputs) if self.task == "classify" else outputs

    def prepare(self, files: Sequence[str | Path]) -> Tensor:
        """Read files as training read them.

        Args:
            files: Image files or, for a model of a table, CSV files.

        Returns:
            One batch for `forward`, with a row for each image or each line of the tables.

        Raises:
            InputError: A file cannot be read, or lacks a column.
        """
        return torch.cat([self._read(Path(file))[0] for file in files])

    def predict(self, files: Sequence[str | Path]) -> list[Json]:
        """Read files, and say what the model makes of each image or line.

        Args:
            files: Image files or, for a model of a table, CSV files.

        Returns:
            For each row its `file` and the task's answer, such as `class` and `probability`.

        Raises:
            InputError: A file cannot be read, or lacks a column.
        """
        found = []
        for start in range(0, len(files), _PREDICTED_TOGETHER):
            read = [self._read(Path(file)) for file in files[start : start + _PREDICTED_TOGETHER]]
            with torch.no_grad():
                outputs = self(torch.cat([inputs for inputs, _ in read])).cpu()
            for output, about in zip(outputs, (one for _, own in read for one in own), strict=True):
                size = about.get("width", 0), about.get("height", 0)
                found.append(about | self._form.task.prediction(output, size))
        return found

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        """Embed texts, for a retrieval model.

        Args:
            texts: The texts to compare with images.

        Returns:
            A vector for each text. Its product with an output of `forward` is their similarity.

        Raises:
            InputError: The model is for another task.
        """
        if not isinstance(self._form.task, Retrieve):
            raise InputError(f"Only a model for retrieval takes text, and this is for {self.task}.")
        return self._form.task.embedded(texts)

    def _read(self, path: Path) -> tuple[Tensor, list[Json]]:
        recipe = self._form.recipe
        if recipe.features:
            return self._read_table(path)
        try:
            encoded = read_file(path)
            width, height = image_size(encoded)
            pixels = decode_image(encoded, recipe.image_size).copy()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read the image {path}: {cause}. Leave it out.") from None
        if recipe.channels == 1:
            pixels = np.rint(np.tensordot([0.299, 0.587, 0.114], pixels, 1))[None].astype(np.uint8)
        return torch.from_numpy(pixels)[None], [
            {"file": str(path), "width": width, "height": height}
        ]

    def _read_table(self, path: Path) -> tuple[Tensor, list[Json]]:
        features = self._form.recipe.features
        table = delimited.read_table(path, False, features)
        if missing := sorted(set(features) - set(table.header)):
            raise InputError(f"{path} lacks the columns {listing(missing)}. Add them.")
        numbers, problems = numbers_in(
            [Sample(table.place(n), "", False, row) for n, row in table.rows], features
        )
        if problems:
            raise BadData(*problems)
        return torch.from_numpy(numbers), [
            {"file": str(path), "line": n, "id": row.get("id")} for n, row in table.rows
        ]
