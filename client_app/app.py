"""The ClientApp: decode a message, let the node carry it out, encode the reply."""

import random
import threading
import traceback
from logging import ERROR

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.supercore import heartbeat
from flwr.supercore.inflatable import inflatable_utils
from flwr.supercore.retry import retry_invoker

from client_app.masking import StaleNonce
from client_app.node import Node
from client_app.site import PartsMissing
from client_app.state.list_copy import OutOfStep
from client_app.state.sent_log import record_sent
from strategies import codec
from strategies.codec import ClientHeader, Failure, ServerHeader, Undeclared
from unlearning.devices import is_out_of_memory, is_sticky, trouble
from unlearning.errors import FedforgetError, InputError, Obstructed, Unavailable
from unlearning.io.problems import without_names

app = ClientApp()
device_lost = threading.Event()  # set once this process can no longer use its GPU

# Their threads draw pauses at any moment, which would disturb a user's code in a keyed stream.
for module in (heartbeat, inflatable_utils, retry_invoker):
    vars(module)["random"] = random.Random()


def handle(message: Message, context: Context) -> Message:
    node = None
    try:
        header = codec.decode_header(message.content, ServerHeader)
        if header.step == "ping":  # answered before any file is touched
            return Message(codec.encode(ClientHeader(client=None), {}, {}), reply_to=message)
        node = Node(header, context.node_config, context.state)
        with node.lock:
            reply = node.carry_out(codec.decode_groups(message.content, header.carries))
            declared = codec.as_sent(header.expects, header.attempt)
            content = codec.encode(node.reply_header(), reply, declared)
            if not node.simulated:
                record_sent(node.directory, header, reply)
    except Exception as error:  # Flower would report it with no client's name, or a minute late
        if is_sticky(error):
            device_lost.set()
        failure = _failure(error, node)
        own = node.reply_header(failure) if node else ClientHeader(client=None, failure=failure)
        content = codec.encode(own, {}, {})
    return Message(content, reply_to=message)


for register in (app.train, app.evaluate, app.query):
    register()(handle)


def _failure(error: Exception, node: Node | None) -> Failure:
    text = without_names(error, node.recipe.data if node else "")[:3800]
    if isinstance(error, PartsMissing):
        return Failure(kind="resend", message="It could not keep the model. Check its disk.")
    if isinstance(error, OutOfStep):
        return Failure(kind="resend", message="It could not keep its lists. Check its disk.")
    if isinstance(error, StaleNonce):
        return Failure(kind="stale", message="It has started again since its last answer.")
    if isinstance(error, Undeclared):
        return Failure(kind="work", message=f"Its message was refused: {text}.")
    if isinstance(error, Obstructed):
        return Failure(kind="obstructed", message=text)
    if isinstance(error, Unavailable):
        return Failure(kind="unavailable", message=text)
    if isinstance(error, FedforgetError):
        return Failure(kind="input" if isinstance(error, InputError) else "work", message=text)
    if advice := trouble(error):
        # A request waits for memory. A training must not go on as if the site had been absent.
        may_wait = node is not None and node.header.rows != "new"
        is_passing = is_out_of_memory(error) or is_sticky(error)
        return Failure(kind="obstructed" if may_wait and is_passing else "work", message=advice)
    if isinstance(error, OSError):
        return Failure(kind="obstructed", message=f"It cannot use its disk: {text}. Mend that.")
    log(ERROR, traceback.format_exc())
    return Failure(kind="work", message=f"{type(error).__name__}: {text}. Its own log has more.")
