"""The real server and the real ClientApp in one process, joined by a Grid without a network."""

import hmac
import random
import uuid
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from flwr.app import Context, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

from client_app.app import app as client_app
from fedforget.deploy.provisioning import make_key, provision
from server_app.app import opened
from server_app.jobs.loop import JobLoop
from server_app.ledger.cases.listing import CasePage
from server_app.opening import open_server
from server_app.run_config import settings_for
from server_app.service.api import RequestApi
from server_app.service.tokens import Caller
from server_app.state import State
from strategies import codec
from strategies.messaging.federation import Federation
from tests.support.keys import RECEIPTS_KEY
from unlearning.privacy.roster import Roster
from unlearning.protocol.declarations import as_sent
from unlearning.protocol.headers import ClientHeader, ServerHeader
from unlearning.protocol.targets import parse_target
from unlearning.recipes.configuration import parse_settings

OPERATOR = Caller("operator", "operator")
TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = 1, 1, 1


class LocalGrid(Grid):
    def __init__(self, node_configs, order_seed=0):
        self.random = random.Random(order_seed)
        self.nodes = {self.random.getrandbits(60) + 2: config for config in node_configs}
        self.offline = set()  # clients that are not connected
        self.silent = set()  # clients that do their work, but whose replies are lost
        self.tamper = lambda client, order, reply: None
        self.log = []  # (client, order, bytes down, bytes up)
        self.messages = 0  # a bundle counts once
        self.memories = defaultdict(RecordDict)  # by node: what it keeps until it is restarted
        self._replies = {}

    def client_of(self, node):
        config = self.nodes[node]
        return str(config.get("client-id", config.get("partition-id")))

    def get_node_ids(self):
        return [node for node in self.nodes if self.client_of(node) not in self.offline]

    def get_nodes(self):
        return [
            NodeInfo(node_id=node, name=self.nodes[node].get("registered-as"))
            for node in self.get_node_ids()
        ]

    def push_messages(self, messages):
        ids = []
        for message in messages:
            message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
            ids.append(message.metadata.message_id)
            node = message.metadata.dst_node_id
            client = self.client_of(node)
            config = {"trust-server": True} | self.nodes[node]
            reply = client_app(message, Context(1, node, config, self.memories[node], {}))
            for asked, answer in zip(parts_of(message), parts_of(reply), strict=True):
                answer.__dict__["order"] = order = codec.decode_header(asked.content, ServerHeader)
                self.tamper(client, order, answer)
                self.log.append((client, order, tensor_bytes(asked), tensor_bytes(answer)))
            self.messages += 1
            if client not in self.silent:
                self._replies[ids[-1]] = reply
        return ids

    def pull_messages(self, message_ids):
        replies = [self._replies.pop(name) for name in list(message_ids) if name in self._replies]
        self.random.shuffle(replies)
        return replies

    def send_and_receive(self, messages, *, timeout=None):
        return self.pull_messages(self.push_messages(messages))

    def set_run(self, run):
        raise NotImplementedError

    @property
    def run(self):
        raise NotImplementedError

    def create_message(self, *arguments, **named):
        raise NotImplementedError


def parts_of(message):
    contents = codec.unbundled(message.content)
    return [SimpleNamespace(content=content) for content in contents] if contents else [message]


def tensor_bytes(message):
    groups = (packed for _, packed in codec._attached(message.content))
    return sum(len(one) if isinstance(one, bytes | str) else one.count_bytes() for one in groups)


def sent(reply, group):
    """A group of a reply that `tamper` was given, or None."""
    if codec.decode_header(reply.content, ClientHeader).failure:
        return None
    expects = as_sent(reply.order.expects, is_masked=bool(reply.order.attempt))
    return codec.decode_groups(reply.content, expects).get(group)


def simulated(clients):
    return [{"partition-id": n, "num-partitions": clients} for n in range(clients)]


def deployed(directory, files):
    return [
        {"client-id": name, "data": str(path), "state": str(directory / f"node-{name}")}
        for name, path in files.items()
    ]


class Rig:
    """A served federation whose job loop runs only when a test says so.

    Its sites trust the server unless they say otherwise.
    """

    noise_secret = hmac.digest(RECEIPTS_KEY.private_bytes_raw(), b"head noise", "sha256")

    def __init__(self, directory, nodes=3, order_seed=0, start=True, **settings):
        self.directory = directory
        self.grid = LocalGrid(simulated(nodes) if isinstance(nodes, int) else nodes, order_seed)
        self.config = {"state": str(directory), "serve": True, "reply-seconds": 0.2} | {
            key.replace("__", ".").replace("_", "-"): value for key, value in settings.items()
        }
        self._stack = ExitStack()
        if start:
            self.open()
            self.drain()

    def open(self):
        self.close()
        given = parse_settings(self.config)
        self.state, self.ledger, events = self._stack.enter_context(opened(given))
        try:
            settings = settings_for(self.state, self.ledger, given)
            federation = Federation(self.grid, settings, self.state.secret())
            self.server = open_server(federation, self.state, self.ledger, events)
        except BaseException:
            self.close()
            raise
        for server in self.server.models if self.noise_secret else ():
            if not federation.clients.simulated:
                server.federation.noise_secret = self.noise_secret
        self.loop, self.api = JobLoop(self.server.models), RequestApi(self.ledger, federation)
        self.api.open(self.server)
        return self

    def close(self):
        self._stack.close()

    @property
    def desk(self):
        """For tests/stored/write.py, since nothing there is ever edited."""
        return self.api

    def drain(self):
        self.loop.drain()

    def status(self, name=""):
        return self.api.status(OPERATOR, name)

    def case(self, request, caller=OPERATOR):
        return self.api.cases.one(caller, request["id"] if isinstance(request, dict) else request)

    def cases(self, only="", caller=OPERATOR, **filters):
        found = self.api.cases.listed(caller, CasePage(1000, only=only, **filters))
        assert found["total"] == len(found["cases"])
        return [case["id"] for case in found["cases"]]

    @property
    def digest(self):
        return self.status()["model"]

    @property
    def model(self):
        return self.server.model.store.load(self.server.model.current().model)

    def submit(self, target, at=None, caller=OPERATOR, near=False, **options):
        return self.api.forget(caller, replace(parse_target(target, at), near=near), **options)[
            "id"
        ]

    def forget(self, target, at=None, **options):
        return self._finished(self.submit(target, at, **options))

    def preview(self, target, at=None, method="", near=False, model=""):
        self.answer_at_once()
        asked = replace(parse_target(target, at), near=near)
        return self.api.forget(OPERATOR, asked, method, dry_run=True, model=model)

    def answer_at_once(self):
        """In the place of the job loop's thread."""
        self.server.models.defer = lambda task: Done(task())

    def add_model(self, name, train=True, **settings):
        self.answer_at_once()
        given = {key.replace("__", ".").replace("_", "-"): value for key, value in settings.items()}
        job = self.api.add_model(OPERATOR, name, given)
        return self._finished(job["id"]) if train else job

    def retire(self, name):
        return self._finished(self.api.retire_model(OPERATOR, name)["id"])

    def digest_of(self, name):
        return self.api.status(OPERATOR, model=name)["model"]

    def lookup(self, subject, at=None, caller=OPERATOR, **options):
        case = self.api.lookup(caller, parse_target(f"subject:{subject}", at), **options)
        self.drain()
        return self.case(case, caller)

    def undo(self, request):
        return self._finished(self.api.undo(OPERATOR, request["id"])["id"])

    def purge(self):
        return self._finished(self.api.purge(OPERATOR)["id"])

    def train(self, rounds=1, model=""):
        return self._finished(self.api.train(OPERATOR, rounds, model=model)["id"])

    def retrain(self):
        return self._finished(self.api.retrain(OPERATOR)["id"])

    def write_off(self, client):
        return self._finished(self.api.write_off(OPERATOR, client)["id"])

    def _finished(self, name):
        self.drain()
        return self.status(name)


class Done:
    def __init__(self, value):
        self.value = value

    def result(self, timeout):
        return self.value


def enrol(nodes, kits, state):
    """Give deployed nodes kits with keys of their own, and the server the signed roster."""
    provision(kits, ["127.0.0.1"], [node["client-id"] for node in nodes])
    for node in nodes:
        node["kit"] = str(kits / "clients" / node["client-id"])
    made = (make_key(Path(node["kit"])) for node in nodes)
    provision(kits, public_keys=[f"{one['client']}={one['public_key']}" for one in made])
    State(state).create()
    Roster.read(kits / "server").write(state)
