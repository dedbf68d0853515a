"""A client with made-up rows, all in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearning.data.images.annotations import Boxes
from unlearning.devices import has_room
from unlearning.local.encoding import encoded_batches
from unlearning.local.resident import resident
from unlearning.local.scene import Scene
from unlearning.local.site import Examples, Site
from unlearning.local.truth import truth_of
from unlearning.models.forms import Encoder, Form
from unlearning.models.text.tokenizing import CONTEXT, SCORED
from unlearning.protocol.targets import Target
from unlearning.rows.table import ROW, Mask, Rows, named_by
from unlearning.tasks.generate import scored_tokens
from unlearning.tasks.retrieve import CAPTIONS
from unlearning.tensors import Tensors, moved

FORGOTTEN_CLASS = Target("class", ("0",))


def _made_up_tokens(rows: int, width: int) -> NDArray[Any]:
    random = np.random.default_rng(0)
    places = np.arange(width)
    present = places < random.integers(4, min(width, 48), (rows, 1))
    roles = np.where(places < 2, CONTEXT, SCORED) * present
    return np.stack([random.integers(16, size=roles.shape) * present, roles], 1).astype(np.int32)


class MadeUpSite(Site):
    client = "0"
    round = 1
    variant = 0
    min_count = 2
    targets = (FORGOTTEN_CLASS,)

    def __init__(self, form: Form, scene: Scene, rows: int, device: torch.device) -> None:
        form.network.move(device)
        self._form = form
        self.device = device
        self.recipe = form.recipe.model_copy(update=scene.recipe)
        self.models = [moved(model, device) for model in scene.models]
        self.received = moved(scene.received, device)
        self.extra_tensors = moved(scene.extra_tensors, device)
        self.arguments = scene.arguments
        self._rows: Rows = np.zeros(rows, ROW)
        self._rows["draw"] = np.arange(rows)
        self._rows["key"] = np.arange(rows).astype("S32")
        self._classes = self.recipe.class_names or tuple("0123")  # some rows are to be forgotten
        self._rows["label"] = np.arange(rows) % len(self._classes)
        if self.recipe.has_outcomes:  # some bits for several labels, which make a number too
            self._rows["shown"][:, [0, 3]] = (np.arange(rows) % 4)[:, None] * [32, 21]
        self._held_out: Mask = np.arange(rows) >= 0.75 * rows
        self._rows["held_out"] = self._held_out
        shape = rows, self.recipe.channels, self.recipe.image_size, self.recipe.image_size
        self._pixels: NDArray[Any] = np.random.default_rng(0).integers(
            256, size=shape, dtype=np.uint8
        )
        if self.recipe.features:
            shape_of_table = rows, len(self.recipe.features)
            self._pixels = np.random.default_rng(0).lognormal(size=shape_of_table).astype("f4")
        if self.recipe.max_tokens:
            self._pixels = _made_up_tokens(rows, self.recipe.max_tokens)

    @property
    def form(self) -> Form:
        return self._form

    def retained(self) -> Rows:
        return self._rows[~self._held_out & ~self.named(self._rows, self.targets)]

    def forgotten(self, on_disk: bool = True) -> Rows:
        return self._rows[~self._held_out & self.named(self._rows, self.targets)]

    def held_out(self) -> Rows:
        return self._rows[self._held_out]

    def named(self, rows: Rows, targets: Sequence[Target]) -> Mask:
        return named_by(rows, targets, self.client, self._classes)

    def cached_examples(self, rows: Rows, encoder: Encoder | None) -> Examples:
        inputs = self._pixels[rows["draw"]]
        if encoder and len(rows):
            network = self.form.network
            places = np.arange(len(rows))
            batches = encoded_batches(network, encoder, rows, inputs, places)
            positions, features = map(np.concatenate, zip(*batches, strict=True))
            inputs = np.ascontiguousarray(features[positions.argsort()])
        labels = torch.from_numpy(rows["label"].astype(np.int64)).to(self.device)
        places = np.arange(len(rows))
        annotations = None
        if self.recipe.task == "generate":
            annotations = Examples(inputs, places, labels, transform=scored_tokens)
        elif self.recipe.has_outcomes:
            annotations = Examples(truth_of(rows, self.recipe, self.client), places, labels)
        elif self.recipe.task != "classify":
            annotations = Examples(np.array([self._truth(row) for row in rows]), places, labels)
        examples = Examples(inputs, places, labels, annotations)
        fits = len(rows) and has_room(self.device, inputs.nbytes)
        return resident(examples) if fits else examples

    def keep(self, tensors: Tensors, besides: Sequence[str]) -> Tensor:
        return torch.zeros(32, dtype=torch.uint8)

    def recall(self, handle: str) -> Tensors | None:
        return self.received

    def _truth(self, row: np.void) -> NDArray[Any]:
        random = np.random.default_rng(int(row["draw"]))
        label = int(row["label"])
        task = self.form.task
        classes = self.recipe.class_names
        if self.recipe.task == "segment":
            return task.encoded(random.integers(len(classes), size=(4, 4), dtype=np.uint8), label)
        if self.recipe.task == "detect":
            corners = (random.uniform(0, 0.4, (1, 4)) + np.array([0, 0, 0.6, 0.6])).astype("f4")
            return task.encoded(Boxes(corners=corners, names=(classes[label],)), label)
        texts = random.normal(size=(CAPTIONS, self.recipe.text_width))  # so that no hub is needed
        texts /= np.linalg.norm(texts, axis=1, keepdims=True)
        return np.pad(texts.astype(np.float32), ((0, 0), (0, 1)), constant_values=label)
