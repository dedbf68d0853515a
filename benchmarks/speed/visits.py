"""A made-up table of patients' visits, of any length."""

import random
from pathlib import Path

WARDS = ("north", "south", "day clinic", "?")


def write_visits(path: Path, rows: int, per_person: int = 4, test_rows: int = 1000) -> Path:
    """The people are called p0, p1 and so on."""
    chance = random.Random(path.name)
    with path.open("w") as file:
        print("id,subject,split,age,weight,ward,smokes,admitted,label", file=file)
        for number in range(rows + test_rows):
            who = f"v{number}", f"p{number // per_person}", "train" if number < rows else "test"
            day = f"2024-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}"
            cells = chance.randint(18, 90), round(chance.gauss(75, 12), 2), chance.choice(WARDS)
            answers = chance.choice(("yes", "no", "")), day, chance.choice("ab")
            print(*who, *cells, *answers, sep=",", file=file)
    return path
