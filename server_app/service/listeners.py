"""Listening for gRPC's callers, and for Prometheus."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry, start_http_server
from sqlalchemy import func, select

from server_app import tls
from server_app.ledger.database import Ledger
from server_app.ledger.tables import Token
from server_app.server import Server
from server_app.service.api import RequestApi
from server_app.service.grpc_servicer import SERVICE, Servicer, TokenFirst
from server_app.service.metrics import Metrics
from server_app.service.profile import (
    MAX_MESSAGE_BYTES,
    Profile,
    host_and_port,
    is_loopback,
    joined,
)
from server_app.service.tokens import create_token
from server_app.service.v1 import requests_pb2_grpc
from server_app.state import State, holding
from unlearning.errors import InputError
from unlearning.io.files import write_file

_THREADS = 32


@contextmanager
def request_service(api: RequestApi, state: State, listen: str) -> Iterator[str]:
    host, _ = host_and_port(listen)
    options = [
        ("grpc.so_reuseport", 0),  # or a stopped run that lingers would share the port
        ("grpc.http2.min_ping_interval_without_data_ms", 10_000),  # callers ping every 30 s
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ]
    server = grpc.server(ThreadPoolExecutor(_THREADS), None, [TokenFirst(api.ledger)], options)
    servicer = Servicer(api)
    requests_pb2_grpc.add_RequestsServicer_to_server(servicer, server)
    checks = health.HealthServicer()
    checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    services = [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(services, server)
    credentials = grpc.ssl_server_credentials([tls.issue_certificate(state, host)])
    try:
        port = server.add_secure_port(listen, credentials)
    except RuntimeError:
        raise cannot_listen("listen", listen) from None
    address = joined(tls.public_name(state, host), port)
    server.start()
    try:
        local = joined("localhost" if host in tls.WILDCARDS else host, port)
        _write_operator_profile(state, api.ledger, local)
        write_file(state.address, address)
        with holding(state.service_lock):
            yield address
    finally:
        server.stop(grace=1).wait()


@contextmanager
def metrics_service(server: Server) -> Iterator[str | None]:
    listen = server.settings.metrics_listen
    if listen == "none":
        yield None
        return
    host, port = host_and_port(listen)
    registry = CollectorRegistry()
    registry.register(Metrics(server))
    pem = None
    if not is_loopback(host):  # nothing leaves the machine unencrypted
        pem = str(tls.certificate_file(server.state, host, "metrics.pem"))
    try:
        http, _ = start_http_server(port, host, registry, certfile=pem, keyfile=pem)
    except OSError:
        raise cannot_listen("metrics-listen", listen) from None
    try:
        yield f"{'https' if pem else 'http'}://{joined(host, http.server_port)}/metrics"
    finally:
        http.shutdown()
        http.server_close()


def _write_operator_profile(state: State, ledger: Ledger, address: str) -> None:
    """Keep the token of an existing profile, so that revoking it lasts."""
    if state.operator_profile.exists():
        profile = Profile.read(state.operator_profile)
    else:
        with ledger.write() as session:
            earlier = session.scalar(select(func.count()).select_from(Token))
            name = f"operator-{earlier + 1}" if earlier else "operator"
            token = create_token(session, name, "operator")
        profile = Profile("", "", token)
    replace(profile, address=address, ca=state.authority.read_text()).write(state.operator_profile)


def cannot_listen(setting: str, address: str) -> InputError:
    return InputError(
        f"Cannot listen on {address}: it is in use, or no address of this machine. "
        f"Set {setting} to another; port 0 picks a free one."
    )
