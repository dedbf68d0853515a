"""A node's executor, in the place of Flower's SuperExec.

SuperExec runs whatever bundle the server sends, in a new process for each message. This runs the
ClientApp that the site has installed, and only for a bundle with the digest that the kit pins. It
stays up between messages, so PyTorch is imported and the base is built once.

Flower's `--trusted-entities` cannot do that: it needs a signature from Flower's hub.
It uses Flower's internals, as far as the pin of flwr's version allows.

Usage: python -m fedforget.deploy.executor RUNTIME_ADDRESS SECRET_FILE APP_DIGEST
"""

import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
from flwr.app import Context, Message
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore import interceptors
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime import run_clientapp as steps

from client_app.app import app
from fedforget.deploy.pace import Pace, hasten
from fedforget.launcher.bundle import bundle_digest
from strategies import codec

_ACQUIRE = frozenset({"/flwr.proto.Runtime/AcquireTask"})


def answer(message: Message, context: Context, bundle: bytes, approved: str) -> Message:
    if (sent := bundle_digest(bundle)) == approved:
        return app(message, context)
    why = (
        f"The server runs another version of fedforget ({str(sent)[:19]}) than this site has "
        f"approved ({approved[:19]}). Install the same on both, then run `fedforget approve` there."
    )
    print(why, file=sys.stderr, flush=True)
    refusal = codec.Envelope(client=None, failure=codec.Failure(kind="input", message=why))
    return Message(codec.encode(refusal, {}, {}), reply_to=message)


def main(address: str, secret_file: str, approved: str) -> None:
    secret, pace = Path(secret_file).read_bytes(), Pace(slowest=0.5)
    hasten(steps, "pull_and_inflate_object_from_tree")
    signing = interceptors.SuperExecAuthHttpInterceptor(
        master_secret=secret, protected_methods=_ACQUIRE
    )
    wanted = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP, TaskType.AGENT_APP])
    with closing(_connected(address, signing)) as runtime:
        while True:
            with suppress(httpx.HTTPError):  # the SuperNode is starting, or starting again
                if token := runtime.AcquireTask(wanted).token:
                    _carry_out(address, token, approved)
                    pace.hurry()
            time.sleep(pace.pause())


def _carry_out(address: str, token: str, approved: str) -> None:
    with closing(_connected(address, interceptors.RuntimeTokenHttpInterceptor(token))) as runtime:
        heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(runtime))
        heartbeat.start()
        try:
            message, context, _, bundle = steps.pull_task_input(runtime)
            steps.push_message(runtime, answer(message, context, bundle.content, approved), context)
            steps.push_task_output(runtime, context, SubStatus.COMPLETED, "")
        finally:
            if heartbeat.is_running:
                heartbeat.stop()


def _connected(address: str, credentials: ProtobufClientInterceptor) -> RuntimeHttpClient:
    version = interceptors.RuntimeVersionHttpInterceptor(component_name="SuperExec")
    return RuntimeHttpClient.from_server_address(address, True, None, [version, credentials])


if __name__ == "__main__":
    main(*sys.argv[1:])
