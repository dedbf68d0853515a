"""A node's executor, in the place of Flower's SuperExec.

SuperExec runs whatever bundle the server sends, in a new process for each message. This runs the
ClientApp that the site has installed, and only for a bundle with the digest that the kit pins. It
stays up between messages, so PyTorch is imported and the base is built once.

Flower's `--trusted-entities` cannot do that: it needs a signature from Flower's hub.
It uses Flower's internals, as far as the pin of flwr's version allows.

The SuperNode waits without limit for each reply. So the executor exits with 1 whenever it may have
lost a task, and the supervisor restarts both. With EX_TEMPFAIL it has answered, but lost its GPU.

Usage: python -m fedforget.flower.node_executor APP_DIGEST
"""

import os
import sys
import traceback
from contextlib import closing, suppress

import httpx
from flwr.app import Context, Message
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore import interceptors
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.retry import RetryInvoker, RetryState, constant
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime import run_clientapp as steps

from client_app.app import app, device_lost
from fedforget.flower.private_socket import ADDRESS, call_through_socket
from fedforget.launcher.bundle import bundle_digest
from strategies import codec
from unlearning.protocol.headers import ClientHeader, Failure

_RETRY_SECONDS = 0.25
_RETRIED_SECONDS = 180
_TRIES = 5
_TRIES_WHILE_STARTING = 720


def answer(message: Message, context: Context, bundle: bytes, approved: str) -> Message:
    if (sent := bundle_digest(bundle)) == approved:
        return app(message, context)
    why = (
        f"The server runs another version of fedforget ({str(sent)[:19]}) than this site has "
        f"approved ({approved[:19]}). Install the same on both, then run `fedforget approve` there."
    )
    _log(why)
    refusal = ClientHeader(client=None, failure=Failure(kind="input", message=why))
    return Message(codec.encode(refusal, {}, {}), reply_to=message)


def serve(approved: str) -> int:
    """Carry out tasks until this process must be replaced. Returns its exit status."""
    wanted = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP, TaskType.AGENT_APP])
    # If a lost answer held a task, the SuperNode voids its token and offers it again.
    starting = _retrying(_TRIES_WHILE_STARTING)
    try:
        with closing(_connected(starting)) as runtime:
            while not device_lost.is_set():
                if token := runtime.AcquireTask(wanted).token:  # the SuperNode waits for one
                    _carry_out(token, approved)
    except Exception:
        _log(f"The executor gives up.\n{traceback.format_exc(limit=-3, chain=False)}")
        return 1
    return os.EX_TEMPFAIL


def _carry_out(token: str, approved: str) -> None:
    credentials = interceptors.RuntimeTokenHttpInterceptor(token)
    with closing(_connected(_retrying(_TRIES), credentials)) as runtime:
        heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(runtime))
        heartbeat.start()
        try:
            message, context, _, bundle = steps.pull_task_input(runtime)
            steps.push_message(runtime, answer(message, context, bundle.content, approved), context)
            steps.push_task_output(runtime, context, SubStatus.COMPLETED, "")
        finally:
            if heartbeat.is_running:
                heartbeat.stop()


def _connected(retries: RetryInvoker, *credentials: ProtobufClientInterceptor) -> RuntimeHttpClient:
    version = interceptors.RuntimeVersionHttpInterceptor(component_name="SuperExec")
    return RuntimeHttpClient.from_server_address(
        ADDRESS, True, None, [version, *credentials], retry_invoker=retries
    )


def _retrying(tries: int) -> RetryInvoker:
    def log_once(state: RetryState) -> None:
        if state.tries == 1:
            _log(f"A call to the SuperNode failed, and is tried again: {state.exception!r}")

    return RetryInvoker(
        lambda: constant(_RETRY_SECONDS),
        httpx.TransportError,
        tries,
        _RETRIED_SECONDS,
        on_backoff=log_once,
        jitter=None,
    )


def _log(text: str) -> None:
    with suppress(OSError):  # a full disk
        print(text, file=sys.stderr, flush=True)


def main(approved: str) -> None:
    call_through_socket()
    # An orderly exit would wait for Flower's threads, and may abort in a broken CUDA context.
    os._exit(serve(approved))


if __name__ == "__main__":
    main(*sys.argv[1:])
