"""The data and the model. HEARTBEATS is the path of the database."""

import os
import sqlite3
from contextlib import closing
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset


class Beats(Dataset[Any]):
    def __init__(self, site: int | None = None) -> None:
        with closing(sqlite3.connect(os.environ["HEARTBEATS"])) as database:
            database.row_factory = sqlite3.Row
            query = "SELECT * FROM beats WHERE site = coalesce(?, site)"
            self.rows = database.execute(query, [site]).fetchall()

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        row = self.rows[index]
        trace = torch.frombuffer(bytearray(row["trace"]), dtype=torch.float32)[None]
        return trace, row["rhythm"]


def net() -> nn.Module:
    return nn.Sequential(
        nn.Sequential(nn.Conv1d(1, 16, 9), nn.ReLU()),
        nn.Sequential(nn.Conv1d(16, 16, 9), nn.ReLU()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(16, 3)),
    )
