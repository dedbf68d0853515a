"""The best attack on two published heads, for the tests and for the published figures.

The attacker has every row, and so the exact head from before the request. For each row it works out
what the head would be without it, and names the one under which the published head is likeliest.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch.nn.functional import one_hot

from unlearning import ridge
from unlearning.data.opening import source_of
from unlearning.methods.analytic.steps import RidgeForm
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.tensors import counted, summed

SECRET = b"which the attacker lacks"


@dataclass
class Data:
    form: RidgeForm
    features: torch.Tensor
    labels: torch.Tensor
    in_test: torch.Tensor

    @classmethod
    def of(cls, settings):
        """Without a test part, every fifth row is held out."""
        source = source_of(given := parse_settings(settings))
        form = RidgeForm(complete(given, [source.description]).recipe())
        chunks = source.decode(np.arange(len(source.ids)), form.recipe.image_size)
        as_input = form.task.text_model.vectors if form.recipe.takes_text else torch.from_numpy
        with torch.no_grad():
            inputs = torch.cat([as_input(chunk) for chunk in chunks])
            features = torch.cat([form.features(some) for some in inputs.split(256)])
        labels = torch.tensor([form.recipe.class_names.index(one) for one in source.labels])
        in_test = source.in_test if source.in_test.any() else np.arange(len(labels)) % 5 == 4
        return cls(form, features, labels, torch.tensor(in_test))

    @cached_property
    def training(self):
        return self.features[~self.in_test], self.labels[~self.in_test]

    @cached_property
    def sums(self):
        features, labels = self.training
        chunks = zip(features.split(8192), labels.split(8192), strict=True)
        return counted(ridge.sums_of(chunks, self.form.empty_sums()), len(labels))

    def without(self, row):
        own = ridge.sums_of([[part[[row]] for part in self.training]], self.form.empty_sums())
        return summed([], self.sums, [counted(own, 1)])

    def accuracy(self, head):
        predicted = (self.features[self.in_test].float() @ head).argmax(1)
        return 100 * float((predicted == self.labels[self.in_test]).double().mean())


def trials(data, count, versions=(1,)):
    """For each forgotten row: the published head, and whether the row is named from so many.

    Averaging versions, whose other changes the attacker knows, divides the noise by their root.
    """
    features, labels = data.training
    penalty = data.form.penalty_for(data.without(0))
    known = ridge.Solution(data.sums, penalty)
    whitened = torch.linalg.solve_triangular(known.factor, features.double().T, upper=False).T
    leverages = whitened.square().sum(1)
    residuals = one_hot(labels, known.head.shape[1]) - features.double() @ known.head
    residuals /= 1 - leverages[:, None]
    for row in np.random.default_rng(0).choice(len(labels), count, replace=False).tolist():
        published = data.form.head(sums := data.without(row), SECRET)
        exact = ridge.Solution(sums, penalty)
        noise, named = published / exact.calibration - exact.head, []
        for number in versions:
            change = known.factor.T @ (known.head - exact.head - noise / math.sqrt(number))
            expected = leverages[:, None] * residuals
            likelihoods = ((whitened @ change - expected / 2) * residuals).sum(1)
            named.append(int(likelihoods.argmax()) == row)
        yield published, named
