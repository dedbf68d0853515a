"""A table from a database. A `.sql` file holds the query, after a comment with the URL.

Both thus stay in a file at the site, and never reach a setting, a log or the server.
"""

import hashlib
import os
import re
from pathlib import Path

from unlearning.errors import InputError
from unlearning.io.problems import BadData, Problem
from unlearning.io.table import Table, column_name, filled
from unlearning.io.text_files import read_text

SUFFIX = ".sql"
MAX_ROWS = 10_000_000
_MAX_BYTES = 2**20
_URL = re.compile(r"^--\s*url:\s*(\S+)\s*$", re.IGNORECASE | re.MULTILINE)


def is_query(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX and not path.is_dir()


def read_query(path: Path) -> Table:
    """It runs in a transaction that is never committed."""
    import sqlalchemy  # slow to import

    text = read_text(path, _MAX_BYTES, "Is it a query?")
    if not (url := _URL.search(text)):
        raise InputError(
            f"{path} names no database. Begin it with a line such as: "
            "-- url: postgresql+psycopg://reader:$PASSWORD@db/hospital"
        )
    try:
        engine = sqlalchemy.create_engine(os.path.expandvars(url[1]), poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:
            connection.execution_options(postgresql_readonly=True, no_parameters=True)
            result = connection.exec_driver_sql(_URL.sub("", text))
            header = list(map(column_name, result.keys()))
            rows = result.fetchmany(MAX_ROWS + 1)
    except ImportError as error:
        raise InputError(f"{path} needs the database's driver. Install {error.name}.") from None
    except (sqlalchemy.exc.SQLAlchemyError, ValueError) as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())[:500]
        problem = Problem(f"The query in {path} failed. Check it and the database.", detail=cause)
        raise BadData(problem) from None
    if len(rows) > MAX_ROWS:
        raise InputError(f"The query in {path} gives over {MAX_ROWS:,} rows. Select fewer.")
    lines = ((n, ["" if cell is None else cell for cell in row]) for n, row in enumerate(rows, 1))
    return filled(Table(path, {}, (), "row"), header, lines, strict=True)


def result_digest(path: Path) -> str:
    """Only running it shows whether its rows have changed."""
    hasher = hashlib.sha256()
    for name, cells in read_query(path).columns.items():
        hasher.update(ascii((name, cells)).encode())
    return hasher.hexdigest()
