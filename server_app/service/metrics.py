"""Prometheus metrics, read from the ledger when they are scraped."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from server_app.ledger import paging
from server_app.server import Server


class Metrics(Collector):
    def __init__(self, server: Server) -> None:
        self.server = server

    def collect(self) -> Iterator[Metric]:
        models = self.server.models
        now = time.time()
        snapshots = [server.clients.snapshot for server in models.live]
        count = paging.count
        with models.ledger.read() as session:
            oldest = session.scalar(select(func.min(paging.RECEIVED)).where(paging.unpurged()))
            overdue = count(session, paging.unpurged(), paging.late())
            queued, failed, nothing, unerased, late = (
                count(session, paging.matching(only))
                for only in ("open", "failed", "nothing-held", "not-erased", "overdue")
            )
        silent = len({client for one in snapshots for client in one.unresponsive})
        troubled = len({client for one in snapshots for client in one.problems})
        online = len({client for one in snapshots for client in one.online})
        gauges = {
            "queue_depth": ("Requests queued, waiting or running.", queued),
            "oldest_request_age_seconds": (
                "Age of the oldest unpurged one.",
                now - (oldest or now),
            ),
            "overdue_requests": ("Requests past their deadline.", overdue),
            "not_erased_requests": ("Requests that are not erased.", unerased),
            "erasure_overdue_requests": ("Those of them that are past their deadline.", late),
            "failed_requests": ("Requests that have failed.", failed),
            "nothing_held_requests": ("Requests of which nothing was held.", nothing),
            "round_seconds": ("Duration of the latest round.", models.last_round.get("seconds", 0)),
            "clients_online": ("Connected clients.", online),
            "clients_unresponsive": ("Connected clients that do not answer.", silent),
            "clients_with_problems": ("Clients whose data or state needs attention.", troubled),
        }
        for name, (description, value) in gauges.items():
            yield GaugeMetricFamily(f"fedforget_{name}", description, value)
        described = "fedforget_payload_bytes", "Payload bytes since the server started."
        traffic = CounterMetricFamily(*described, labels=["direction"])
        totals = [server.federation.meter.total for server in models]
        traffic.add_metric(["up"], sum(total.bytes_up for total in totals))
        traffic.add_metric(["down"], sum(total.bytes_down for total in totals))
        yield traffic
