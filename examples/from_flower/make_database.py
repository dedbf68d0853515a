"""Writes a database of made-up heartbeats, from 60 patients at two sites."""

import sqlite3
import sys
from contextlib import closing

import numpy as np

random, moments = np.random.default_rng(0), np.linspace(0, 1, 64)
with closing(sqlite3.connect(sys.argv[1])) as database, database:
    database.execute(
        "CREATE TABLE beats (number INTEGER PRIMARY KEY, patient, site, rhythm, trace)"
    )
    for beat in range(720):
        patient, rhythm = 1000 + beat // 12, beat % 3
        wave = np.sin(2 * np.pi * (2 + 2 * rhythm) * (moments + random.random()))
        trace = (wave + random.normal(0, 0.3, len(moments))).astype(np.float32).tobytes()
        row = 5000 + beat, patient, patient % 2, rhythm, trace
        database.execute("INSERT INTO beats VALUES (?, ?, ?, ?, ?)", row)
