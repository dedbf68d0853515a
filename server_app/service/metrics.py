"""Prometheus metrics, read from the ledger when they are scraped."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from server_app.ledger import lookup
from server_app.ledger.documents import is_erasure_overdue, is_open, is_unerased
from server_app.server import Server
from unlearning.documents import OPEN, Status


class Metrics(Collector):
    def __init__(self, server: Server) -> None:
        self.server = server

    def collect(self) -> Iterator[Metric]:
        server, now, clients = self.server, time.time(), self.server.clients.snapshot
        with server.ledger.read() as session:
            requests = lookup.requests_with(session, *OPEN, Status.DONE, Status.FAILED)
        counts = Counter(request.status for request in requests)
        ages = [now - request.submitted_at for request in requests if is_open(request)]
        overdue = sum(age > server.settings.deadline_days * 86_400 for age in ages)
        unerased = sum(map(is_unerased, requests))
        late = sum(is_erasure_overdue(request, server.settings) for request in requests)
        silent, troubled = len(clients.unresponsive), len(clients.problems)
        gauges = {
            "queue_depth": ("Requests queued, waiting or running.", sum(counts[s] for s in OPEN)),
            "oldest_request_age_seconds": ("Age of the oldest unpurged one.", max(ages, default=0)),
            "overdue_requests": ("Requests past their deadline.", overdue),
            "not_erased_requests": ("Requests that are not erased.", unerased),
            "erasure_overdue_requests": ("Those of them that are past their deadline.", late),
            "failed_requests": ("Requests that have failed.", counts[Status.FAILED]),
            "round_seconds": ("Duration of the latest round.", server.last_round.get("seconds", 0)),
            "clients_online": ("Connected clients.", len(clients.online)),
            "clients_unresponsive": ("Connected clients that do not answer.", silent),
            "clients_with_problems": ("Clients whose data or state needs attention.", troubled),
        }
        for name, (description, value) in gauges.items():
            yield GaugeMetricFamily(f"fedforget_{name}", description, value)
        described = "fedforget_payload_bytes", "Payload bytes since the server started."
        traffic = CounterMetricFamily(*described, labels=["direction"])
        traffic.add_metric(["up"], server.federation.meter.total.bytes_up)
        traffic.add_metric(["down"], server.federation.meter.total.bytes_down)
        yield traffic
