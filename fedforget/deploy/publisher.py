"""Keeping a site's published model current."""

import threading

from fedforget.client import downloading
from fedforget.client.channel import Channel
from fedforget.deploy.kits import Kit
from fedforget.launcher.progress import tell
from server_app.service.v1 import requests_pb2
from unlearning.errors import FedforgetError
from unlearning.export.published import Published

_POLL_SECONDS = 1
_RETRY_SECONDS = 3


def keep_current(kit: Kit, published: Published, model: str, stop: threading.Event) -> None:
    channel = Channel(kit.directory / "profile.json")
    told = ""
    pause = 0
    while not stop.wait(pause):
        try:
            pause = _POLL_SECONDS
            news = _refresh(kit, channel, published, model)
        except (FedforgetError, OSError) as error:
            pause = _RETRY_SECONDS
            news = f"The model {model} cannot be published for now. {error}"
        if news and news != told:
            tell(news)
        told = news
    channel.close()


def _refresh(kit: Kit, channel: Channel, published: Published, model: str) -> str:
    asked = requests_pb2.ErasuresCall(model_name=model)
    current = channel.call("Erasures", asked, lambda: False)["model"]
    if current is None:
        return f"The model {model} is retired, so nothing more is published of it."
    if current == published.digest:
        return ""
    published.require_ready()
    with published.lock:
        files = channel.files("Export", requests_pb2.ExportCall(model=model), lambda: False)
        digest = downloading.verified(files, kit.directory / "receipts.pub")
        published.install(digest, files)
    return f"Published the model {digest} in {published.directory}."
