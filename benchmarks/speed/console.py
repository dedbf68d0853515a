"""The console's pages with 50 cases and with 50,000, all of them really served.

A third are erased, a third wait for an absent site's purge, and of the rest some wait for
its answer and some can still be undone.
"""

import datetime
import logging
import statistics
import time
from contextlib import ExitStack

from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.visits import write_visits
from server_app.ledger.paging import Page
from tests.support.rig import OPERATOR, Rig, deployed
from tests.support.serving import QUICK, listening, profile_of, signed_in
from unlearning.protocol.documents import MAX_SHEET_ROWS, SheetRow

SIZES, SITES, REPEATS = (50, 50_000), ("north", "south"), 41


def serve(rig: Rig, numbers: range) -> None:
    """Nothing is held of every tenth person, and a few requests came over 30 days ago."""
    days = [str(datetime.date.today() - datetime.timedelta(n)) for n in range(33)]
    rows = [
        SheetRow(n, f"{'pq'[n % 10 == 9]}{n // 2}", SITES[n % 2], f"T-{n}", days[n * 7 % 33])
        for n in numbers
    ]
    for start in range(0, len(rows), MAX_SHEET_ROWS):
        rig.api.import_rows(OPERATOR, rows[start : start + MAX_SHEET_ROWS])
    rig.drain()


def pages(rig: Rig) -> dict:
    browser, form = signed_in(rig)
    desk, _ = signed_in(
        rig, profile_of(rig.directory, f"desk-{rig.directory.name}", "client", "north")
    )
    (request,) = rig.api.status(OPERATOR, page=Page(reference="T-0"))["requests"]
    return {
        "Overview": lambda: browser.get("/"),
        "A site's overview": lambda: desk.get("/"),
        "Register": lambda: browser.get("/requests"),
        "A site's register": lambda: desk.get("/requests"),
        "Those to do": lambda: browser.get("/requests?only=to-do"),
        "Those of a site": lambda: browser.get("/requests?client=south"),
        "Those erased": lambda: browser.get("/requests?only=erased"),
        "Those not erased": lambda: browser.get("/requests?only=not-erased"),
        "Those overdue": lambda: browser.get("/requests?only=overdue"),
        "Search for a person": lambda: browser.post("/requests", data=form | {"search": "p0"}),
        "Search for a part": lambda: browser.post("/requests", data=form | {"search": "-1"}),
        "Letters to send": lambda: browser.get("/letters"),
        "A case": lambda: browser.get(f"/requests/{request['id']}"),
        "Its letter": lambda: browser.get(f"/requests/{request['id']}/letter"),
        "Sites": lambda: browser.get("/sites"),
        "Model": lambda: browser.get("/model"),
    }


def milliseconds(call) -> float:
    start = time.perf_counter()
    call().raise_for_status()
    return 1000 * (time.perf_counter() - start)


arguments(__doc__, data=False)
logging.getLogger("flwr").setLevel(logging.WARNING)
with scratch() as directory, ExitStack() as stack:
    files = {name: write_visits(directory / f"{name}.csv", 26_000, 1, 200) for name in SITES}
    own = {"listen": "127.0.0.1:0", "web_listen": "127.0.0.1:0", "reply_seconds": 600}
    small_and_large = []
    for size in SIZES:
        nodes = deployed(directory / f"nodes-{size}", files)
        rig = Rig(directory / str(size), nodes, **QUICK, **own)
        stack.callback(rig.close)
        serve(rig, range(size // 3))
        rig.purge()
        serve(rig, range(size // 3, 2 * size // 3))
        rig.grid.offline = {"south"}
        rig.purge()
        serve(rig, range(2 * size // 3, size))
        small_and_large.append(pages(stack.enter_context(listening(rig, False, web=True))))
    header("Page", *(f"{size:,} cases, ms" for size in SIZES), "Ratio")
    for name in small_and_large[0]:
        times = [[milliseconds(one[name]) for one in small_and_large] for _ in range(REPEATS)]
        small, large = map(statistics.median, zip(*times, strict=True))
        row(name, small, large, f"{large / small:.2f}")
