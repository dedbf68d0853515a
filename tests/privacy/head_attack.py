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

from unlearning.data.opening import source_of
from unlearning.methods.analytic.forms import RidgeForm
from unlearning.privacy.head_noise import HeadNoise
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.summary.rounding import summary_of
from unlearning.summary.totals import TOTALS
from unlearning.tensors import counted, summed

SECRET = b"which the attacker lacks"


@dataclass
class Data:
    form: RidgeForm
    stored: torch.Tensor
    labels: torch.Tensor
    in_test: torch.Tensor

    @classmethod
    def of(cls, settings):
        """Without a test part, every fifth row is held out."""
        source = source_of(given := parse_settings(settings))
        form = RidgeForm.suited_to(complete(given, [source.description]).recipe())
        chunks = source.decode(np.arange(len(source.ids)), form.recipe.image_size)
        as_input = form.task.text_model.vectors if form.recipe.takes_text else torch.from_numpy
        with torch.no_grad():
            inputs = torch.cat([as_input(chunk) for chunk in chunks])
            stored = torch.cat([form.stored_encoder.encode(some) for some in inputs.split(256)])
        labels = torch.tensor([form.recipe.class_names.index(one) for one in source.labels])
        in_test = source.in_test if source.in_test.any() else np.arange(len(labels)) % 5 == 4
        data = cls(form, stored, labels, torch.tensor(in_test))
        summary = summary_of(data.sums, form.recipe) if TOTALS in data.sums else None
        return cls(form.under(summary), stored, labels, data.in_test) if summary else data

    @cached_property
    def features(self):
        return self.form.features(self.stored) if self.form.summary else self.stored

    @cached_property
    def training(self):
        return self.stored[~self.in_test], self.labels[~self.in_test]

    @cached_property
    def sums(self):
        chunks = zip(*(part.split(8192) for part in self.training), strict=True)
        total = summed((self.form.sums_of(*chunk) for chunk in chunks), self.form.empty_sums())
        return counted(total, len(self.training[1]))

    def without(self, row):
        own = self.form.sums_of(*(part[[row]] for part in self.training))
        return summed([], self.sums, [counted(own, 1)])

    def plain(self):
        """The published tensors, if the head had no noise."""
        fit = self.form.fit(self.sums)
        return self.form.published(fit, 0 * fit.head, HeadNoise(self.sums, SECRET))

    def accuracy(self, published):
        predicted = self.form.scores(published, self.features[self.in_test]).argmax(1)
        return 100 * float((predicted == self.labels[self.in_test]).double().mean())


def trials(data, count, versions=(1,)):
    """For each forgotten row: the published head, and whether the row is named from so many.

    The attacker is spared undoing the calibration. Averaging versions, whose other changes it
    knows, divides the noise by their root.
    """
    form, features, labels = data.form, data.features[~data.in_test].double(), data.training[1]
    known = form.fit(data.sums)
    whitened = torch.linalg.solve_triangular(known.factor, features.T, upper=False).T
    weights = (form.targets.weights[labels] / known.problem.scale)[:, None]
    leverages = whitened.square().sum(1, keepdim=True)
    residuals = one_hot(labels, known.head.shape[1]) - features @ known.head
    residuals *= weights / (1 - weights * leverages)
    for row in np.random.default_rng(0).choice(len(labels), count, replace=False).tolist():
        exact = form.fit(sums := data.without(row))
        noise, named = exact.draw(secret := HeadNoise(sums, SECRET)), []
        for number in versions:
            change = known.factor.T @ (known.head - exact.head - noise / math.sqrt(number))
            likelihoods = ((whitened @ change - leverages * residuals / 2) * residuals).sum(1)
            named.append(int(likelihoods.argmax()) == row)
        yield form.published(exact, noise, secret), named
