"""`fedforget predict`: an exported model on files, with boxes and masks drawn if asked."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageColor, ImageDraw

from fedforget.client.loading import load
from fedforget.launcher.progress import tell
from unlearning.data.images.decoding import upright_rgb
from unlearning.errors import InputError
from unlearning.io.csv_out import csv_text
from unlearning.io.files import write_file
from unlearning.protocol.documents import Json
from unlearning.settings import LABELLED_TASKS, Value


def predict(
    directory: Path,
    files: Sequence[Path],
    texts: Sequence[str],
    prompts: Sequence[str],
    draw: Path | None,
    allow: Sequence[str],
    out: Path | None,
    settings: Mapping[str, Value],
    explain: bool = False,
) -> Json:
    model = load(directory, allow=allow)
    generates = model.task == "generate"
    asked = [{"prompt": one} for one in prompts] + [{"text": one} for one in texts if generates]
    if not (files or asked):
        raise InputError("Give the files to predict from, or a language model's --prompt.")
    if draw and model.task not in ("detect", "segment"):
        raise InputError(
            f"--draw is for boxes and masks, and the task is {model.task}. Leave it out."
        )
    if out and (model.task not in (*LABELLED_TASKS, "generate") or out.suffix.lower() != ".csv"):
        raise InputError("--out writes labels or completions to a .csv file. Or use --json.")
    if out and out.resolve() in {path.resolve() for path in files}:
        raise InputError("The predictions would replace the data. Give another file as --out.")
    vectors = model.embed_text(texts) if texts and not generates else None
    drawn = [draw / f"{name}.png" for name in _distinct_stems(files)] if draw else []
    if {path.resolve() for path in drawn} & {path.resolve() for path in files}:
        raise InputError("The drawings would replace the images. Give another directory as --draw.")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        predictions = (model.completed(asked) if asked else []) + (
            model.predict(files, settings, explain=explain) if files else []
        )
    for message in dict.fromkeys(str(warning.message) for warning in caught or ()):
        tell(f"Warning: {message}")
    for prediction, path in zip(predictions, drawn, strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        _drawing(prediction, model.classes).save(path)
        prediction["drawing"] = str(path)
    for prediction in predictions:
        prediction.pop("mask", None)
        if vectors is not None:
            similarities = (vectors @ torch.tensor(prediction.pop("embedding"))).tolist()
            ranked = sorted(zip(texts, similarities, strict=True), key=lambda pair: -pair[1])
            prediction["similarities"] = {text: round(value, 4) for text, value in ranked}
    document = {"format": 1, "model": model.digest, "task": model.task, "predictions": predictions}
    if out:
        try:
            write_file(out, _as_csv(predictions))
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}. Give another --out.") from None
    return document | ({"out": str(out)} if out else {})


def _as_csv(predictions: Sequence[Json]) -> str:
    rows = [{"id": one.get("id"), **one.get("other_ids", {}), **one} for one in predictions]
    for row in rows:
        row |= {f"probability {name}": one for name, one in row.pop("probabilities", {}).items()}
        explanation = row.pop("explanation", {"columns": {}})
        row |= {"explained": explanation.get("of"), "baseline": explanation.get("baseline")}
        row |= {f"effect of {name}": one for name, one in sorted(explanation["columns"].items())}
        row["flags"] = "; ".join(f"{n} is {w}" for n, w in row.pop("flags", {}).items()) or None
        row |= {"classes": "|".join(row["classes"])} if "classes" in row else {}
    filled = dict.fromkeys(name for row in rows for name in row if row[name] is not None)
    names = [name for name in filled if name not in ("other_ids", "width", "height")]
    lines = [names, *([row.get(name) for name in names] for row in rows)]
    return csv_text(lines)


def _distinct_stems(files: Sequence[Path]) -> list[str]:
    stems = [file.stem for file in files]
    if len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def _drawing(prediction: Json, classes: list[str]) -> Image.Image:
    image = upright_rgb(Path(prediction["file"]).read_bytes())
    colours = [ImageColor.getrgb(f"hsv({137 * n % 360},85%,85%)") for n in range(len(classes))]
    palette = np.array(colours, np.uint8)  # by the golden angle, so that neighbours differ most
    if (mask := prediction.get("mask")) is not None:  # class 0, mostly the background, stays clear
        strength = Image.fromarray(np.where(mask, 140, 0).astype(np.uint8))
        image = Image.composite(Image.fromarray(palette[mask]), image, strength)
    pen = ImageDraw.Draw(image)
    size = max(10, min(image.size) // 35)
    labels = [
        ((2, 2 + 1.3 * size * n), name, name) for n, name in enumerate(prediction.get("shares", ()))
    ]
    for box in reversed(prediction.get("boxes", ())):
        x, y, width, height = box["bbox"]
        colour = tuple(palette[classes.index(box["class"])].tolist())
        pen.rectangle((x, y, x + width, y + height), outline=colour, width=max(1, size // 6))
        labels.append(((x, y), f"{box['class']} {box['score']:.2f}", box["class"]))
    for place, text, name in labels:
        pen.rectangle(
            pen.textbbox(place, text, font_size=size), tuple(palette[classes.index(name)].tolist())
        )
        pen.text(place, text, "white", font_size=size)
    return image
