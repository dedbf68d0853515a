"""The ClientApp: decode a message, let the node carry it out, encode the reply."""

import random
import threading
from contextlib import suppress
from logging import ERROR
from traceback import format_exc, format_tb

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.supercore import heartbeat
from flwr.supercore.inflatable import inflatable_utils
from flwr.supercore.retry import retry_invoker

from client_app.call import Call
from client_app.masking import StaleNonce
from client_app.node import Node, carry_out, reply_header
from client_app.site import PartsMissing
from client_app.state.files import LAST_CRASH
from client_app.state.list_copy import OutOfStep
from client_app.state.sent_log import record_sent
from strategies import codec
from unlearning.devices import is_out_of_memory, is_sticky, trouble
from unlearning.errors import Declined, FedforgetError, InputError, Obstructed, Unavailable
from unlearning.io.files import write_file
from unlearning.io.problems import without_names
from unlearning.protocol.declarations import Undeclared, as_sent
from unlearning.protocol.headers import ClientHeader, Failure, ServerHeader
from unlearning.protocol.steps import PING

app = ClientApp()
device_lost = threading.Event()  # set once this process can no longer use its GPU

# Their threads draw pauses at any moment, which would disturb a user's code in a keyed stream.
for module in (heartbeat, inflatable_utils, retry_invoker):
    if not hasattr(module, "random"):
        raise ImportError(f"{module.__name__} has changed. Install the pinned version of Flower.")
    vars(module)["random"] = random.Random()


def handle(message: Message, context: Context) -> Message:
    parts = None
    with suppress(Undeclared):  # it is then refused as one message
        parts = codec.unbundled(message.content)
    if parts is None:
        return Message(_answer(message.content, context), reply_to=message)
    return Message(codec.bundled([_answer(part, context) for part in parts]), reply_to=message)


def _answer(asked: RecordDict, context: Context) -> RecordDict:
    call = None
    try:
        header = codec.decode_header(asked, ServerHeader)
        if header.step == PING:  # answered before any file is touched
            return codec.encode(ClientHeader(client=None), {}, {})
        with Node(header, context.node_config).opened(context.state) as call:
            reply = carry_out(call, codec.decode_groups(asked, header.carries))
            declared = as_sent(header.expects, is_masked=bool(header.attempt))
            content = codec.encode(reply_header(call), reply, declared)
            if not call.place.simulated:
                record_sent(call.files.state, header, reply)
    except Exception as error:  # Flower would report it with no client's name, or a minute late
        if is_sticky(error):
            device_lost.set()
        failure = _failure(error, call)
        if call is None:
            content = codec.encode(ClientHeader(client=None, failure=failure), {}, {})
        else:
            content = codec.encode(reply_header(call, failure), {}, {})
    return content


for register in (app.train, app.evaluate, app.query):
    register()(handle)


def _failure(error: Exception, call: Call | None) -> Failure:
    text = without_names(error, call.recipe.data if call else "")[:3800]
    if isinstance(error, PartsMissing):
        return Failure(kind="resend", message="It could not keep the model. Check its disk.")
    if isinstance(error, OutOfStep):
        return Failure(kind="resend", message="It could not keep its lists. Check its disk.")
    if isinstance(error, StaleNonce):
        return Failure(kind="stale", message="It has started again since its last answer.")
    if isinstance(error, Undeclared):
        return Failure(kind="work", message=f"Its message was refused: {text}.")
    if isinstance(error, Declined):
        return Failure(kind="declined", message=text)
    if isinstance(error, Obstructed):
        return Failure(kind="obstructed", message=text)
    if isinstance(error, Unavailable):
        return Failure(kind="unavailable", message=text)
    if isinstance(error, FedforgetError):
        return Failure(kind="input" if isinstance(error, InputError) else "work", message=text)
    if advice := trouble(error):
        # A request waits for memory. A training must not go on as if the site had been absent.
        may_wait = call is not None and call.header.rows != "new"
        is_passing = is_out_of_memory(error) or is_sticky(error)
        return Failure(kind="obstructed" if may_wait and is_passing else "work", message=advice)
    if isinstance(error, OSError):
        return Failure(kind="obstructed", message=f"It cannot use its disk: {text}. Mend that.")
    log(ERROR, format_exc())
    message = f"{type(error).__name__}: {text}."
    if call is not None:
        with suppress(OSError):  # only the code's places, since the error's text may hold data
            write_file(call.files.state / LAST_CRASH, "".join(format_tb(error.__traceback__)))
            message += f" {LAST_CRASH} in its state directory says where."
    return Failure(kind="work", message=message)
