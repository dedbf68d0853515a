"""A federation's models, for people at a terminal."""

from server_app.report.terminal import say, table
from unlearning.errors import listing
from unlearning.protocol.documents import Json, shown_score
from unlearning.protocol.evaluations import side_by_side

_SIDE_BY_SIDE = 4  # models, which fit into a line


def show_models(document: Json) -> None:
    models = document["models"]
    table(
        ("Model", "State", "Method", "Predicts", "Sites", "Test score"),
        (
            (
                one["name"],
                one["state"],
                one["method"],
                " in ".join(filter(None, [one["label_column"] or "label", one["data_set"]])),
                len(one["clients"]),
                one["model"] and f"{shown_score(one['test_score'], one['score'])} {one['score']}",
            )
            for one in models
        ),
        whole=1,
    )
    judged = [one for one in models if one["evaluation"]]
    for start in range(0, len(judged), _SIDE_BY_SIDE):
        some = judged[start : start + _SIDE_BY_SIDE]
        if rows := side_by_side(some):
            table(("On held-out rows", *(one["name"] for one in some)), rows)
    for one in models:
        for line in filter(None, [one["error"], *one.get("refused", ())]):
            say(f"{one['name']}: {line}")


def show_retirement(request: Json) -> None:
    name = request["model_name"]
    if request["erased"]:
        say(f"The model {name} is retired, and deleted at the server and at every site.")
    elif request["purged_at"] and request["purge_pending"]:
        pending = listing(request["purge_pending"])
        say(f"The model {name} is retired. Client {pending} has yet to delete it.")
    else:
        say(f"The model {name} is retired. Its purge has not been confirmed everywhere.")
    for line in filter(None, [request["advice"], *request["unconfirmed"]]):
        say(line)
    say(f"Request {request['id']} has the receipt. Copies that were exported stay as they are.")
