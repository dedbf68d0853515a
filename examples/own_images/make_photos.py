"""Write a stand-in for your own images into ./photos: drawings of shapes, by twenty people."""

import csv
import random
from pathlib import Path

from PIL import Image, ImageDraw

SHAPES = {"circle": 32, "square": 4, "triangle": 3}  # by their number of sides
draws, rows = random.Random(0), [("path", "subject")]
for number in range(300):
    shape, person = draws.choice(list(SHAPES)), f"person-{number % 20:02}"
    image = Image.new("RGB", (64, 64), "white")
    place = draws.randint(29, 35), draws.randint(29, 35), draws.randint(22, 26)
    ink = tuple(draws.randint(0, 120) for _ in "rgb")
    ImageDraw.Draw(image).regular_polygon(place, SHAPES[shape], fill=ink)
    path = Path("photos", shape, f"{number:04}.jpg")
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    rows.append((f"{shape}/{path.name}", person))
with Path("photos/people.csv").open("w", newline="") as file:
    csv.writer(file).writerows(rows)
