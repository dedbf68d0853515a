"""Labels of other kinds, codes, conversations and databases."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy

from tests.support import small_hub
from tests.support.cohorts import NARROW, patient
from tests.support.files import as_csv, write
from unlearning.data.labels import require_classes
from unlearning.data.opening import source_of
from unlearning.data.source import Description
from unlearning.data.tables.cells import GAP
from unlearning.errors import InputError
from unlearning.io.problems import without_names
from unlearning.models.text.tokenizing import SCORED
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.tasks.base import load_task


def read(path, text=None, **settings):
    if text is not None:
        path.write_text(text)
    given = {key.replace("_", "-"): value for key, value in settings.items()}
    return source_of(parse_settings({"data": str(path), **given}))


def cells(source):
    return next(source.decode(np.arange(len(source.ids)), 0))


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([f"{5 + n / 10:.1f}" for n in range(40)], "regress"),
        ([str(n) for n in range(20, 85)], "regress"),
        (["Effusion", "Edema", "Edema|Effusion"], "multilabel"),
        (["a, b", "b, c", "a"], "multilabel"),
        ([str(n) for n in range(100)], None),
        (["0.5", "1.0", "1.5"], None),
        (["Cancer, lung", "Cancer, breast", "None"], None),
    ],
)
def test_labels_of_another_task_are_refused_by_its_name(labels, task):
    found = Description(tuple(labels), 0, features=("age",))
    require_classes(found, parse_settings({"classes": "a,b"}))
    if task is None:
        require_classes(found, parse_settings({}))
        return
    with pytest.raises(InputError, match=f"task={task}") as refusal:
        require_classes(found, parse_settings({}))
    assert labels[0] not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("a.csv", "x,label\n1,b|a\n2,\n3,b\n", {}),
        ("a.csv", "x,label\n1,a; b\n2,NA\n3,b\n", {}),
        ("a.csv", "x,label\n1,\"['a', 'b']\"\n2,[]\n3,['b']\n", {}),
        ("a.csv", "x,a,b\n1,Y,1\n2,no,0\n3,N,1.0\n", {"label_column": "a,b"}),
        ("a.jsonl", '{"x":1,"label":["a","b"]}\n{"x":2,"label":[]}\n{"x":3,"label":["b"]}', {}),
    ],
)
def test_lists_of_labels_as_people_save_them(name, text, settings, tmp_path):
    source = read(tmp_path / name, text, task="multilabel", **settings)
    assert [one.shown for one in source.annotations] == [("a", "b"), (), ("b",)]
    assert source.description.features == ("x",)


def test_numeric_labels_as_people_save_them(tmp_path):
    source = read(tmp_path / "a.csv", "x;label\n1;1.234,5\n2;€40\n3;-0,5\n", task="regress")
    assert [one.load() for one in source.annotations] == [1234.5, 40, -0.5]
    with pytest.raises(InputError, match="no number"):
        read(tmp_path / "b.csv", "x,label\n1,3\n2,<5\n", task="regress")


def test_codes_letters_marks_and_rows_without_a_label(tmp_path):
    text = "sex_concept_id,icd,smokes,na,label\n8507,250,Y,-999.0,a\n8507.0,,n,140,b\n8507,1,,2,\n"
    with pytest.raises(InputError, match="unlabelled-rows=skip"):
        read(tmp_path / "a.csv", text)
    source = read(tmp_path / "a.csv", code_columns="icd", gaps="-999", unlabelled_rows="skip")
    icd, sodium, sex, smokes = cells(source).T
    assert sex[0] == sex[1] > GAP and icd[0] > GAP == icd[1] == sodium[0]
    assert smokes.tolist() == [1, 0] and len(source.plan.left_rows[0]) == 1
    for wrong in ({"gaps": "nah:0"}, {"rename_columns": "nah:sodium"}, {"recode": "subject:1=2"}):
        with pytest.raises(InputError, match=r"no column|cannot change"):
            read(tmp_path / "a.csv", **wrong)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (lambda n: n % 9 + 135 if n % 5 else -999, "gaps=-999"),
        (lambda n: 20230101 + n % 9, "dates"),
    ],
)
def test_marks_for_gaps_and_dates_as_digits_are_pointed_out(cell, words, tmp_path):
    source = read(
        write(tmp_path / "a.csv", as_csv([{"x": cell(n), "label": n % 2} for n in range(40)]))
    )
    assert words in str(source.warnings)


@pytest.mark.parametrize("has_template", [True, False])
def test_conversations_go_through_the_models_own_template(has_template, tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = small_hub.token_model(folder)
    if has_template:
        (folder / "chat_template.jinja").write_text(
            "{% for m in messages %}[{{ m.role[0] }}]{{ m.content }}{{ eos_token }}{% endfor %}"
            "{% if add_generation_prompt %}[a]{% endif %}"
        )
    turns = zip(("user", "assistant") * 2, ("Who?", "Ann", "Why?", "So"), strict=True)
    line = json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]})
    given = {"task": "generate", "model": model, "max-tokens": 48}
    source = read(tmp_path / "chats.jsonl", line, **given)
    tokenizer = load_task(complete(parse_settings(given), [source.description])).tokenizer
    ((tokens, roles),) = tokenizer.rows(cells(source))
    whole = "[u]Who?[a]Ann[u]Why?[a]So" if has_template else "Who?\nAnnWhy?\nSo"
    assert tokenizer.text(tokens[roles > 0].tolist()) == whole
    assert tokenizer.text(tokens[roles == SCORED].tolist()) == "AnnSo"
    assert tokens[roles == SCORED].tolist().count(tokenizer.end) == 2
    assert tokenizer.prompt("Who?") == tokens[: roles.tolist().index(SCORED)].tolist()


@pytest.fixture
def postgresql():
    """A server of its own, on a socket in a private directory."""
    programs = next(Path("/usr/lib/postgresql").glob("*/bin"), None)
    if programs is None and not os.environ.get("CI"):
        pytest.skip("It needs Debian's package postgresql.")
    user = "postgres" if os.getuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run(program, *words):
            command = [programs / program, "-D", f"{directory}/data", *words]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "reader", "-A", "trust", "--no-sync")
        run("pg_ctl", "-o", f"-k {directory} -c listen_addresses=", "-l", "log", "start")
        try:
            yield f"postgresql+pg8000://reader@/postgres?unix_sock={directory}/.s.PGSQL.5432"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def test_postgresql_gives_the_files_model_and_follows_changes(postgresql, deploy, tmp_path):
    rows = [patient(n) for n in range(150)]
    engine = sqlalchemy.create_engine(postgresql, poolclass=sqlalchemy.NullPool)
    columns = "id text, subject text, sodium numeric, ward text, shoe integer, label text"
    insert = sqlalchemy.text(
        "INSERT INTO visits VALUES (:id, :subject, :sodium, :ward, :shoe, :label)"
    )
    with engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE TABLE visits ({columns})")
        connection.execute(insert, rows[:120])
    query = tmp_path / "visits.sql"
    query.write_text(f"-- url: {postgresql}\nSELECT * FROM visits WHERE id LIKE 'V%';\n")
    rig = deploy({"north": query}, **NARROW)
    with engine.begin() as connection:
        connection.execute(insert, rows[120:])
    assert rig.train()["status"] == "done"
    assert rig.forget("subject:P7", "north")["samples"] == 1
    assert "unix_sock" not in str([order for _, order, *_ in rig.grid.log]) + str(rig.status())
    rest = write(tmp_path / "rest.csv", as_csv(rows[:7] + rows[8:]))
    assert rig.digest == deploy({"north": rest}, **NARROW).digest
    with pytest.raises(InputError, match="read-only"):
        read(tmp_path / "bad.sql", f"-- url: {postgresql}\nDELETE FROM visits RETURNING *")


def test_what_a_database_says_stays_at_the_site(tmp_path, monkeypatch):
    sqlite3.connect(tmp_path / "a.db").close()
    monkeypatch.setenv("WHERE", str(tmp_path))
    with pytest.raises(InputError, match="no such table: secrets") as failure:
        read(tmp_path / "a.sql", "-- URL: sqlite:///$WHERE/a.db\nSELECT * FROM secrets")
    assert "secrets" not in without_names(failure.value)
    with pytest.raises(InputError, match="-- url:"):
        read(tmp_path / "b.sql", "SELECT 1")
