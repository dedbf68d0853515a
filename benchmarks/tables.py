"""The default model beside boosted trees on the pooled rows, fold by fold.

The directory has `classes/*.csv` and `numbers/*.csv`, each with its target in the column `label`.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import fedforget
from benchmarks.common import arguments, header, row, scratch
from tests.flower import processes

TREES = {"learning_rate": 0.06, "max_leaf_nodes": 15, "early_stopping": True, "max_iter": 1000}
RARE = 0.02


def folds_of(table: pd.DataFrame) -> list[np.ndarray]:
    """Fifths. A large table needs fewer for the same precision."""
    fifths = np.random.default_rng(0).permutation(len(table)) % 5
    return [fifths == n for n in range(1 if len(table) > 9000 else 2 if len(table) > 2500 else 4)]


def ours(table: pd.DataFrame, is_test: np.ndarray, **settings: object) -> np.ndarray:
    with scratch() as directory, warnings.catch_warnings(action="ignore"):
        (data := directory / "data").mkdir()
        table[~is_test].to_csv(data / "train.csv", index=False)
        table[is_test].to_csv(data / "test.csv", index=False)
        processes.run(state := directory / "state", 3, data=data, forget="none", **settings)
        fedforget.connect(state).export(directory / "model")
        model = fedforget.load(directory / "model")
        with torch.no_grad():
            outputs = model(model.prepare(data / "test.csv")).double()
    if not model.classes:
        return outputs[:, 0].numpy()
    return outputs.softmax(1)[:, np.argsort(model.classes)].numpy()


def inputs_of(table: pd.DataFrame) -> pd.DataFrame:
    inputs = table.drop(columns="label")
    return inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))


def scores(labels: pd.Series, risks: np.ndarray) -> tuple[float, float]:
    classes = np.unique(labels)
    auc = np.mean([roc_auc_score(labels == c, risks[:, n]) for n, c in enumerate(classes)])
    return 100 * auc, log_loss(labels, risks)


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, na_values="?", skipinitialspace=True)


def of_classes(path: Path) -> np.ndarray:
    table = read(path).astype({"label": str})
    inputs, labels, found = inputs_of(table), table["label"], []
    for is_test in folds_of(table):
        trees = HistGradientBoostingClassifier(**TREES, random_state=0)
        theirs = trees.fit(inputs[~is_test], labels[~is_test]).predict_proba(inputs[is_test])
        found.append([scores(labels[is_test], risks) for risks in (ours(table, is_test), theirs)])
    return np.mean(found, 0).T.flatten()


def of_numbers(path: Path) -> np.ndarray:
    table = read(path)
    inputs, labels, found = inputs_of(table), table["label"], []
    for is_test in folds_of(table):
        trees = HistGradientBoostingRegressor(**TREES, random_state=0)
        theirs = trees.fit(inputs[~is_test], labels[~is_test]).predict(inputs[is_test])
        both = ours(table, is_test, task="regress"), theirs
        found.append([r2_score(labels[is_test], one) for one in both])
    return np.mean(found, 0)


def of_rare_outcome(table: pd.DataFrame) -> None:
    is_case = table["label"] == table["label"].value_counts().idxmin()
    share = RARE / (1 - RARE) * (~is_case).sum() / is_case.sum()
    kept = ~is_case | (np.random.default_rng(0).random(len(table)) < share)
    table = table[kept].assign(label=is_case[kept].map({False: "no", True: "yes"}))
    is_test = np.random.default_rng(0).random(len(table)) < 1 / 3
    inputs = pd.get_dummies(inputs_of(table), dtype=float)
    inputs = ((inputs - inputs.mean()) / inputs.std()).fillna(0)
    logistic = LogisticRegression(max_iter=1000).fit(inputs[~is_test], table["label"][~is_test])
    labels = table["label"][is_test]
    header("A rare outcome", "True rate, %", "Mean risk, %", "AUC", "Log loss")
    for name, risks in {
        "fedforget": ours(table, is_test),
        "With `epsilon=8`": ours(table, is_test, epsilon=8),
        "Logistic regression": logistic.predict_proba(inputs[is_test]),
    }.items():
        rates = (f"{100 * one.mean():.2f}" for one in (table["label"] == "yes", risks[:, 1]))
        auc, loss = scores(labels, risks)
        row(name, *rates, auc, f"{loss:.4f}")


def listed(found: dict[str, np.ndarray], *forms: str) -> None:
    for name, figures in (found | {"Mean": np.mean([*found.values()], 0)}).items():
        row(name, *map(format, figures, forms))


data = arguments(__doc__).data
of_rare_outcome(read(data / "classes/adult.csv"))
header("Table", "AUC", "AUC of trees", "Log loss", "Log loss of trees")
tables = {path.stem: of_classes(path) for path in sorted(data.glob("classes/*.csv"))}
listed(tables, ".2f", ".2f", ".3f", ".3f")
header("Table", "R²", "R² of trees")
listed({path.stem: of_numbers(path) for path in sorted(data.glob("numbers/*.csv"))}, ".3f", ".3f")
