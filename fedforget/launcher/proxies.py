"""The environment's proxies, in a form that every library here accepts.

Flower and the hubs use httpx, which fails on any entry that it cannot parse, even when it is only
to call loopback.
"""

import ipaddress
import os
import re
from contextlib import suppress

import httpx

from fedforget.launcher.progress import tell

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_FOR_GRPC = "no_grpc_proxy"  # gRPC prefers it, and understands ranges of addresses
# It stands for a proxy that cannot be used, so that what was meant for that does not go around it.
_NOWHERE = "socks5://unusable-proxy.invalid"


def proxy_variables() -> dict[str, str]:
    """What must replace the environment's own."""
    given = {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    for_grpc = _entries(os.environ.get(_FOR_GRPC) or direct)
    for_httpx = dict.fromkeys(filter(None, map(_parsable, _entries(direct))))
    return {
        **{name: _usable(address) for name, address in given.items() if address},
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if "*" in for_httpx else ",".join(for_httpx)),
        _FOR_GRPC: ",".join(for_grpc),
    }


def adopt_proxy_variables() -> None:
    """For the calls that this process makes itself."""
    for name, value in proxy_variables().items():
        if value == _NOWHERE != os.environ[name]:
            tell(
                f"{name} names no proxy that can be used, so downloads and webhooks that need it "
                "will fail. Give it an address that begins with http://, https:// or socks5://."
            )
        os.environ[name] = value


def _entries(listed: str) -> list[str]:
    return list(dict.fromkeys([*_LOOPBACK, *re.findall(r"[^,\s]+", listed)]))


def _parsable(entry: str) -> str | None:
    with suppress(ValueError):
        network = ipaddress.IPv6Network(entry.replace("[", "").replace("]", ""), strict=False)
        return str(network.network_address) if network.num_addresses == 1 else None
    with suppress(ValueError, httpx.InvalidURL):
        if httpx.URL(entry if "://" in entry else f"all://*{entry}").host:
            return entry
    return None


def _usable(address: str) -> str:
    address = re.sub("^socks://", "socks5://", address.strip())  # as GNOME writes it
    try:
        httpx.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx.InvalidURL):
        return _NOWHERE
    return address
