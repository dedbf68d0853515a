"""Datasets, as a user's package would have them."""

import torch
from torch import nn
from torch.utils.data import Dataset

from tests.support import samples


class Scans(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        site = "north" if row["id"] < "scan-0192" else "south"
        return row | {"image": torch.tensor(samples.pixels_of(row)), "site": site}


def scans():
    return Scans(samples.rows(0, 384))


def north():
    return Scans(samples.rows(0, 192))


def south():
    return Scans(samples.rows(192, 384))


def without_person_3():
    return Scans([row for row in samples.rows(0, 384) if row["subject"] != "person-3"])


def recordings(count=120):
    """Two channels of 40 moments. The class is the frequency."""
    random, moments = torch.Generator().manual_seed(0), torch.linspace(0, 6.3, 40)
    return [
        {
            "id": f"take-{number}",
            "subject": f"voice-{number // 6}",
            "label": torch.tensor(number % 3),
            "sound": (moments * (1 + 2 * (number % 3))).sin() + torch.rand(2, 40, generator=random),
        }
        for number in range(count)
    ]


def listener(num_classes):
    return nn.Sequential(
        nn.Sequential(nn.Conv1d(2, 6, 5), nn.BatchNorm1d(6), nn.ReLU()),
        nn.Sequential(nn.Conv1d(6, 8, 5), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(8 * 32, num_classes)),
    )
