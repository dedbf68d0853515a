"""Divide a table among sites with a partitioner of Flower Datasets, and save it for fedforget.

Usage: python partition.py TABLE.csv OUT.parquet
"""

import sys

from datasets import Dataset, concatenate_datasets
from flwr_datasets.partitioner import DirichletPartitioner

SITES = 4


def main(table: str, out: str) -> None:
    rows = Dataset.from_csv(table)
    partitioner = DirichletPartitioner(SITES, partition_by="label", alpha=0.5, seed=0)
    partitioner.dataset = rows
    parts = map(partitioner.load_partition, range(SITES))
    named = [part.add_column("site", [f"site-{n}"] * len(part)) for n, part in enumerate(parts)]
    concatenate_datasets(named).to_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
