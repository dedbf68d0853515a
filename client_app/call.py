"""One message of the server's, with all that a site needs in order to answer it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from client_app.data.local_data import LocalData, Place, is_pass_due
from client_app.masking import Masker
from client_app.site_settings import (
    data_set,
    own_data_settings,
    with_data_settings,
    with_remembered,
)
from client_app.state.base import PinnedBase
from client_app.state.database import SiteDatabase
from client_app.state.files import ModelFiles
from client_app.state.marks import Marker
from client_app.state.memory import Excluded, Memory
from client_app.state.method_record import MethodRecord
from client_app.state.reconciling import Reconciler
from unlearning.data.source import Description
from unlearning.io.table import column_name
from unlearning.protocol.documents import DEFAULT_MODEL
from unlearning.protocol.headers import DataStatus, Hello, ManifestRecord, ServerHeader, Taken
from unlearning.protocol.places import home_of, of_model
from unlearning.protocol.policy import SitePolicy, noise_ratio
from unlearning.protocol.steps import StepKind, kind_of
from unlearning.protocol.targets import Target
from unlearning.settings import Recipe


@dataclass
class Report:
    """The fields of the reply's header that a step fills in. `ClientHeader` explains them."""

    rows: int | None = None
    flops: int = 0
    manifest: ManifestRecord | None = None
    data: DataStatus | None = None
    taken: list[Taken] = field(default_factory=list)
    unsearched: str | None = None
    described: Description | None = None
    groups: list[str] = field(default_factory=list)
    hello: Hello | None = None


@dataclass
class Call:
    header: ServerHeader
    config: Mapping[str, Any]  # the node's own
    place: Place
    stated_policy: SitePolicy
    configured: Recipe  # the server's, with the node's own data and weights
    files: ModelFiles
    database: SiteDatabase
    memory: Memory
    masker: Masker | None  # under secure aggregation
    kind_of_record: type[MethodRecord]
    repaired: list[str]  # the files that were damaged, and have been written anew
    report: Report = field(default_factory=Report)

    @cached_property
    def recipe(self) -> Recipe:
        """As this site reads its files."""
        recipe = self.configured
        if not (self.place.simulated or self.header.retired):
            recipe = with_data_settings(recipe, self._data_settings)
            if label := self.other_label:
                recipe = recipe.model_copy(update={"label_column": label})
        return with_remembered(recipe, self.database.facts)

    @property
    def other_label(self) -> str:
        """The column that an added model is to predict, unless it is the site's usual label."""
        stated = self.configured.label_column
        usual = ("", "label", self._data_settings.get("label-column", ""))
        first = "" if self.configured.data_set else self.database.facts.first_label
        is_usual = column_name(stated) in map(column_name, (*usual, first))
        has_a_say = self.header.model != DEFAULT_MODEL and not self.place.simulated
        return stated if has_a_say and not is_usual else ""

    @cached_property
    def policy(self) -> SitePolicy:
        """With what the other models have left of its budget."""
        spent = self.database.facts.spent
        return self.stated_policy.after(spent[name] for name in spent if name != self.header.model)

    @cached_property
    def targets(self) -> list[Target]:
        return [Target.from_json(target) for target in self.header.targets]

    @cached_property
    def local_data(self) -> LocalData:
        header = self.header
        marker = Marker(
            self.database,
            self.place.client,
            self.recipe,
            bytes.fromhex(header.secret),
            kit_of(self.config),
            simulated=bool(self.place.simulated),
        )
        return LocalData(
            self.place,
            self.recipe,
            self.files,
            self.database,
            marker,
            self._excluded.purged,
            recorded_stamp=header.manifest.stamp if header.manifest else "",
            as_last_read=self._only_computes,
        )

    @cached_property
    def reconciler(self) -> Reconciler:
        return Reconciler(
            self.local_data,
            self.header.manifest,
            self.header.recorded_round,
            self._excluded.undoable,
            self.memory.barred(self.recipe.class_names),
            self.kind_of_record(self.files, self.recipe, self.header.manifest),
        )

    @cached_property
    def base(self) -> PinnedBase:
        """Simulated clients share the server's copy."""
        header = self.header
        shared = home_of(Path(header.simulation_state), header.model)
        home = shared if self.place.simulated else self.files.home
        copy = self.config.get(of_model("base", header.model), "")
        return PinnedBase(self.recipe, header, home / "base", str(copy))

    @property
    def cache(self) -> Path:
        return self.files.scratch(self.header.scratch) if self.header.scratch else self.files.cache

    def join(self) -> None:
        """Bind the state to this federation, and take the header's changes to the lists."""
        facts: dict[str, Any] = {}
        if not (self.place.simulated or self.header.retired):
            if name := self.configured.data_set:
                facts["set_settings"] = self.database.facts.set_settings | {
                    name: self._data_settings
                }
            else:
                facts["data_settings"] = self._data_settings
            if self.header.model == DEFAULT_MODEL:
                facts["first_label"] = self.configured.label_column
            if self.header.manifest:
                self.note_spending(self.header.manifest.restarts)
        self.database.update(
            federation=federation_of(self.header), client=self.place.client, **facts
        )
        self.memory.learn(self.header)

    def note_spending(self, restarts: int) -> None:
        """Before a model with noise gets any row, and whenever its noise has begun anew."""
        if self.configured.epsilon:
            spent = self.database.facts.spent
            ratio = max(noise_ratio(self.configured, restarts), spent.get(self.header.model, 0))
            self.database.update(spent=spent | {self.header.model: ratio})

    @property
    def _data_settings(self) -> dict[str, Any]:
        facts = self.database.facts
        if name := self.configured.data_set:
            return own_data_settings(data_set(self.config, name), facts.set_settings.get(name, {}))
        return own_data_settings(self.config, facts.data_settings)

    @cached_property
    def _excluded(self) -> Excluded:
        return self.memory.excluded(self.header, self.recipe.class_names)

    @property
    def _only_computes(self) -> bool:
        """Whatever looks for rows, admits them or begins to train must see the data as it is."""
        header = self.header
        first_round = header.manifest.first_round if header.manifest else 1
        begins = header.round in (1, first_round)
        admits = header.rows == "new" and (not header.continues or is_pass_due(self.recipe.data))
        return kind_of(header.step) == StepKind.COMPUTING and not begins and not admits


def federation_of(header: ServerHeader) -> str:
    return hashlib.sha256(header.secret.encode()).hexdigest()[:32]


def kit_of(config: Mapping[str, Any]) -> Path | None:
    return Path(config["kit"]) if config.get("kit") else None
