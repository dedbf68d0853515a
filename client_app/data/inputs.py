"""A node's rows as inputs of the model: decoded or encoded once, and then read from a cache."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from client_app.data.local_data import LocalData
from client_app.data.row_cache import STORED, Chunk, cached
from unlearning.data.source import Indices
from unlearning.devices import has_room
from unlearning.local.encoding import encoded_batches
from unlearning.local.resident import resident
from unlearning.local.site import Examples
from unlearning.local.truth import truth_of
from unlearning.models.forms import Encoder, Form
from unlearning.rows import canary
from unlearning.rows.table import Mask, Rows
from unlearning.tasks.generate import scored_tokens
from unlearning.tensors import Tensors, digest


def stored_feature_files(cache: Path) -> list[Path]:
    return list(cache.glob(f"{STORED}*-train.npy"))


class Inputs:
    def __init__(self, local_data: LocalData, form: Form, cache: Path) -> None:
        self.client = local_data.client
        self.recipe = local_data.recipe
        self.form = form
        self.device = form.network.device
        self._local_data = local_data
        self._cache = cache

    def examples(self, rows: Rows, encoder: Encoder | None) -> Examples:
        labels = torch.from_numpy(canary.taught(rows, self.recipe, self.client)).to(self.device)
        if not len(rows):
            return Examples(np.zeros(0), np.zeros(0, np.intp), labels)
        stored, places = self._pixels(rows) if encoder is None else self.features(rows, encoder)
        annotations = Examples(*self._annotations(rows), labels) if self.form.task.taps else None
        if self.recipe.task == "generate":
            annotations = Examples(stored, places, labels, transform=scored_tokens)
        if self.recipe.has_outcomes:
            truth = truth_of(rows, self.recipe, self.client)
            annotations = Examples(truth, np.arange(len(rows)), labels)
        examples = Examples(stored, places, labels, annotations)
        fits = has_room(self.device, stored[0].nbytes * len(rows))
        return resident(examples) if fits else examples

    def scores(self, rows: Rows, tensors: Tensors) -> Examples:
        """The rows, with a model's scores as their inputs."""
        examples = self.examples(rows, self.form.encoder(tensors))

        def computed(missing: Mask) -> Iterator[Chunk]:
            scores = examples.subset(missing).mapped(partial(self.form.scores, tensors))
            yield rows["key"][missing], scores.cpu().numpy()

        path = self._cache_file(f"trained-scores:{digest(tensors)}", rows)
        stored, places = cached(path, rows["key"], computed)
        return Examples(stored, places, examples.labels, examples.annotations)

    def _cache_file(self, name: str, rows: Rows) -> Path:
        """Training and held-out rows are filed apart, so that filling one copies no other."""
        kind = name.partition("-")[0]
        key = self._hashed(name, self.form.network.digest)
        return self._cache / f"{kind}-{key}-{'held-out' if rows['held_out'][0] else 'train'}.npy"

    def _pixels(self, rows: Rows) -> tuple[NDArray[Any], Indices]:
        def decoded(missing: Mask) -> Iterator[Chunk]:
            for some, pixels in self._local_data.decode(rows[missing]):
                if self.recipe.takes_text:
                    yield some["key"], self.form.task.text_model.vectors(pixels).numpy()
                elif self.recipe.takes_tokens:
                    texts = canary.with_secret(pixels, some, self.recipe, self.client)
                    yield some["key"], self.form.task.tokenizer.rows(texts)
                elif self.recipe.canary == "backdoor":
                    poisoned = canary.planted(some, self.recipe, self.client)[:, None, None, None]
                    yield some["key"], np.where(poisoned, canary.stamped(pixels), pixels)
                else:
                    yield some["key"], pixels

        return cached(self._cache_file("pixels", rows), rows["key"], decoded)

    def _annotations(self, rows: Rows) -> tuple[NDArray[Any], Indices]:
        def encoded(missing: Mask) -> Iterator[Chunk]:
            for row, annotation in self._local_data.annotations(rows[missing]):
                yield row["key"], self.form.task.encoded(annotation, int(row["label"][0]))[None]

        return cached(self._cache_file("annotations", rows), rows["key"], encoded)

    def stored_file(self, encoder: Encoder, held_out: bool) -> Path:
        """It outlasts a change of the device or of the classes."""
        key = self._hashed(encoder.key, self.form.network.body_digest)
        return self._cache / f"{STORED}{key}-{'held-out' if held_out else 'train'}.npy"

    def _hashed(self, name: str, network: str) -> str:
        """Where the data decides the images' size, that can change under the same network."""
        size = f":{self.recipe.image_size}" if self.recipe.side else ""
        return hashlib.sha256(f"{name}:{network}{size}".encode()).hexdigest()[:32]

    def features(self, rows: Rows, encoder: Encoder) -> tuple[NDArray[Any], Indices]:
        name = f"{'trained' if encoder.trained else 'frozen'}-{encoder.key}:{self.device.type}"
        stored = encoder.stored and self.stored_file(encoder, rows["held_out"][0])
        path = stored or self._cache_file(name, rows)
        return cached(path, rows["key"], lambda missing: self._encoded(rows[missing], encoder))

    def _encoded(self, rows: Rows, encoder: Encoder) -> Iterator[Chunk]:
        pixels, places = self._pixels(rows)
        for some, features in encoded_batches(self.form.network, encoder, rows, pixels, places):
            yield rows["key"][some], features
