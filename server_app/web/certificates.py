"""The console's own certificate, under an authority that can vouch for no other host.

Officers add that authority to their browsers. The federation's own could sign for any site.
"""

import datetime
import ipaddress
from contextlib import suppress
from pathlib import Path

from cryptography import x509

from server_app import tls
from server_app.state import State
from unlearning.io.files import write_file

_VALID_FOR = datetime.timedelta(days=820)  # Safari refuses more than 825


def console_certificate(state: State, host: str) -> Path:
    """A file with a new key and certificate, for the names that the request service has."""
    names = tls.names_in(tls.issue_certificate(state, host)[1])
    constraints = x509.NameConstraints(list(map(_subtree, names)), None)
    if not _is_usable(state, constraints):
        key, authority = tls.new_authority(f"fedforget console at {names[0].value}", constraints)
        write_file(state.console_authority_key, key + authority)
    key, authority = tls.split_pem(state.console_authority_key.read_bytes())
    write_file(state.console_authority, authority)
    hosts = [str(name.value) for name in names]
    pair = tls.new_certificate(key, authority, hosts, _VALID_FOR)
    write_file(path := state.keys / "web.pem", b"".join(pair))
    return path


def _subtree(name: x509.GeneralName) -> x509.GeneralName:
    is_address = isinstance(name, x509.IPAddress)
    return x509.IPAddress(ipaddress.ip_network(name.value)) if is_address else name


def _is_usable(state: State, constraints: x509.NameConstraints) -> bool:
    """Whether the stored authority is for these names, and outlasts a new certificate."""
    with suppress(FileNotFoundError, ValueError):
        authority = x509.load_pem_x509_certificate(state.console_authority_key.read_bytes())
        stored = authority.extensions.get_extension_for_class(x509.NameConstraints).value
        lasts = authority.not_valid_after_utc > datetime.datetime.now(datetime.UTC) + _VALID_FOR
        return stored == constraints and lasts
    return False
