"""Making a federation's kits, and changing them later."""

import re
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from fedforget.deploy.kits import Kit, Parties
from fedforget.launcher.bundle import installed_digest
from server_app import tls
from server_app.service.profile import Profile
from server_app.service.tokens import hashed
from unlearning.errors import InputError, listing
from unlearning.io.files import make_private_directory, write_file
from unlearning.privacy.masks import public_text
from unlearning.privacy.roster import Roster, new_key, read_key

FLEET_PORT = 9092
REQUESTS_PORT = 50551
_PEOPLE = ("operator", "auditor")
_CLIENT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,49}")
_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*")


def provision(
    out: Path,
    hosts: Sequence[str] = (),
    clients: Sequence[str] = (),
    revoke: Sequence[str] = (),
    rotate: Sequence[str] = (),
    fleet_port: int | None = None,
    requests_port: int | None = None,
    public_keys: Sequence[str] = (),
) -> dict[str, Any]:
    """Make what is missing and change what is asked. Returns the kits to hand out again."""
    new = not (out / "server/kit.json").exists()
    if new:
        _require_fresh(out, hosts, clients)
        before = Kit(out / "server", "server", [], FLEET_PORT, REQUESTS_PORT)
        parties = Parties()
    else:
        before = Kit.read(out / "server")
        parties = Parties.read(out / "server")
    server = replace(
        before,
        hosts=list(dict.fromkeys(hosts)) or before.hosts,
        fleet_port=before.fleet_port if fleet_port is None else fleet_port,
        requests_port=before.requests_port if requests_port is None else requests_port,
    )
    _require_valid(server, parties, clients, revoke, rotate)
    needs_authority = server.hosts != before.hosts or "server" in rotate
    roster = Roster.read(server.directory)
    has_authority = (out / "authority/ca.key").exists()
    members = _members(roster, public_keys, {*clients, *parties.nodes} - {*revoke})
    if not new and (needs_authority or public_keys) and not has_authority:
        what = "certificate" if needs_authority else "roster"
        raise InputError(f"A new {what} needs {out / 'authority/ca.key'}. Put it back.")

    make_private_directory(out)
    writer = _KitWriter(out, server, parties)
    stated = {p.partition("=")[0] for p in public_keys}
    if new:
        writer.found()
    if needs_authority:
        writer.certify()
    for person in _PEOPLE:
        if new or person in rotate:
            writer.give_token(out / person, person, person)
    for client in dict.fromkeys([*clients, *parties.nodes]):
        if client not in parties.nodes or f"client:{client}" in rotate:
            writer.admit(client)
    for client in dict.fromkeys(revoke):
        writer.revoke(client)
    members |= {client: key for client, key in writer.issued.items() if client not in stated}
    if members != roster.keys and (new or has_authority):  # a revocation must not wait for it
        writer.sign(roster, members)
    if server != before:
        writer.readdress()
    if writer.changed:
        parties.write(server.directory)
        server.write()
    changed = sorted(str(path) for path in writer.changed if path.exists())
    return {"format": 1, "clients": list(parties.nodes), "changed": changed}


def approve(directory: Path) -> dict[str, Any]:
    """Pin a client's kit to the code that is installed here."""
    kit = Kit.read(directory)
    if kit.role != "client":
        raise InputError(f"{directory} is the server's kit. Only a client's pins the app.")
    replace(kit, app=installed_digest()).write()
    return {"format": 1, "was": kit.app, "app": installed_digest()}


def make_key(directory: Path) -> dict[str, Any]:
    """Give a client's kit a key for secure aggregation that no one else has had."""
    kit = Kit.read(directory)
    if kit.role != "client":
        raise InputError(f"{directory} is the server's kit. Each site makes the key in its own.")
    if (key := read_key(kit.directory)) is None or public_text(key) == kit.issued_key:
        key = new_key(kit.directory)
    return {"format": 1, "client": kit.client, "public_key": public_text(key)}


class _KitWriter:
    def __init__(self, out: Path, server: Kit, parties: Parties) -> None:
        self.out = out
        self.server = server
        self.parties = parties
        self.changed: set[Path] = set()
        self.issued: dict[str, str] = {}  # by client: the public half of its new masking key

    def found(self) -> None:
        key, certificate = tls.new_authority()
        write_file(self.out / "authority/ca.key", key)
        write_file(self.server.directory / "ca.crt", certificate)
        signing = ed25519.Ed25519PrivateKey.generate()
        write_file(self.server.directory / "receipts.key", tls.private_pem(signing))
        write_file(self.server.directory / "receipts.pub", tls.public_pem(signing.public_key()))

    def certify(self) -> None:
        authority = (self.out / "authority/ca.key").read_bytes(), self._public("ca.crt")
        key, certificate = tls.new_certificate(*authority, self.server.hosts)
        write_file(self.server.directory / "server.key", key)
        write_file(self.server.directory / "server.crt", certificate)
        self.changed.add(self.server.directory)

    def give_token(self, kit: Path, name: str, role: str, client: str | None = None) -> None:
        token = secrets.token_urlsafe(32)
        profile = Profile(self.server.requests_address, self._public("ca.crt").decode(), token)
        profile.write(kit / "profile.json")
        write_file(kit / "receipts.pub", self._public("receipts.pub"))
        self.parties.tokens[name] = {"hash": hashed(token), "role": role, "client": client}
        self.parties.revoked = [other for other in self.parties.revoked if other != name]
        self.changed |= {kit, self.server.directory}

    def admit(self, client: str) -> None:
        kit = self.out / "clients" / client
        key = ec.generate_private_key(ec.SECP384R1())
        self.give_token(kit, f"client-{client}", "client", client)
        private = key.private_bytes(
            keys.Encoding.PEM, keys.PrivateFormat.OpenSSH, keys.NoEncryption()
        )
        write_file(kit / "node.key", private)
        write_file(kit / "ca.crt", self._public("ca.crt"))
        self.issued[client] = masking = public_text(new_key(kit))
        client_kit = replace(self.server, directory=kit, role="client", client=client)
        replace(client_kit, app=installed_digest(), issued_key=masking).write()
        public = key.public_key().public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH)
        self.parties.nodes[client] = public.decode()

    def revoke(self, client: str) -> None:
        del self.parties.nodes[client], self.parties.tokens[f"client-{client}"]
        self.parties.revoked.append(f"client-{client}")
        shutil.rmtree(self.out / "clients" / client, ignore_errors=True)
        self.changed.add(self.server.directory)

    def sign(self, roster: Roster, members: dict[str, str]) -> None:
        authority = (self.out / "authority/ca.key").read_bytes()
        roster.successor(members, authority).write(self.server.directory)
        self.changed.add(self.server.directory)

    def readdress(self) -> None:
        """Point the kits that are still here at the server's new name or ports."""
        server = self.server
        for path in [*self.out.glob("*/profile.json"), *self.out.glob("clients/*/profile.json")]:
            replace(Profile.read(path), address=server.requests_address).write(path)
            self.changed |= {path.parent, server.directory}
        for path in self.out.glob("clients/*/kit.json"):
            kit = Kit.read(path.parent)
            kit = replace(kit, fleet_port=server.fleet_port, requests_port=server.requests_port)
            replace(kit, hosts=server.hosts).write()

    def _public(self, name: str) -> bytes:
        return (self.server.directory / name).read_bytes()


def _members(roster: Roster, stated: Sequence[str], clients: set[str]) -> dict[str, str]:
    members = {client: key for client, key in roster.keys.items() if client in clients}
    for pair in stated:
        client, _, key = (part.strip() for part in pair.partition("="))
        if client not in clients or not re.fullmatch(r"[0-9a-f]{64}", key := key.lower()):
            raise InputError(
                "Write --key NAME=KEY, as `fedforget make-key` prints it at that site. The clients "
                f"are: {listing(sorted(clients))}."
            )
        members[client] = key
    if len({*members.values()}) < len(members):
        raise InputError("Two clients would have the same key. Each must make its own.")
    return members


def _require_fresh(out: Path, hosts: Sequence[str], clients: Sequence[str]) -> None:
    if out.exists() and any(path.is_file() for path in out.rglob("*")):
        raise InputError(f"{out} holds other files and no server's kit. Give a new directory.")
    if not hosts or not clients:
        raise InputError("A new federation needs --server HOST and at least one --client NAME.")


def _require_valid(
    server: Kit,
    parties: Parties,
    clients: Sequence[str],
    revoke: Sequence[str],
    rotate: Sequence[str],
) -> None:
    for host in server.hosts:
        if not _HOST.fullmatch(host) or host in tls.WILDCARDS:
            raise InputError(
                f"--server takes the name or address that clients dial, and {host!r} is none. "
                "Ports go in --fleet-port and --requests-port."
            )
    ports = {server.fleet_port, server.requests_port}
    if len(ports) < 2 or not all(0 < port < 2**16 for port in ports):
        raise InputError("Give two different ports, from 1 to 65535.")
    for client in clients:
        if not _CLIENT_NAME.fullmatch(client):
            raise InputError(
                f"{client!r} cannot name a client. Use up to 50 ASCII letters, digits, dots, "
                "hyphens and underscores, and separate names by spaces."
            )
    everyone = {*clients, *parties.nodes}
    if len({name.lower() for name in everyone}) < len(everyone):
        raise InputError("Two clients' names differ only in letter case. Rename one.")
    for client in revoke:
        if client not in parties.nodes or client in clients:
            raise InputError(
                f"Cannot revoke {client!r}. The clients are: {listing(parties.nodes)}."
            )
    rotatable = ["server", *_PEOPLE, *(f"client:{name}" for name in parties.nodes)]
    for party in rotate:
        if party not in rotatable:
            raise InputError(f"Cannot rotate {party!r}. --rotate takes: {listing(rotatable)}.")
