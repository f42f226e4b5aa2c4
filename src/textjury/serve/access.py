"""Who may ask: the Host header, the address that was called, and the API key."""

import functools
import hmac
import ipaddress
import re
from collections.abc import Collection

from textjury.errors import InputError
from textjury.serve.responses import HttpError

KEY_VARIABLE = "TEXTJURY_API_KEY"
_HOST = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d*)?")


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _name_of(host: str) -> str:
    """Without port or brackets; empty if it is no host."""
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2]) if found else ""


class Access:
    """Without a key, only this machine is served. With one, `hosts` of None allows any name."""

    def __init__(self, key: str | None, hosts: Collection[str] | None) -> None:
        if key is not None and not re.fullmatch(r"[!-~]+", key):
            raise InputError("The API key must be ASCII with no spaces, so that it can travel in a header.")
        self.key = None if key is None else key.encode()
        self._any_host = hosts is None and key is not None
        self._hosts = {_name_of(host) for host in ([hosts] if isinstance(hosts, str) else hosts or ())}
        if "" in self._hosts:
            raise InputError("An allowed host is a name such as api.example.com, with no scheme, path or *.")
        self.check_host = functools.lru_cache(64)(self._check_host)

    def _check_host(self, host: bytes, address: str, port: int | None) -> None:
        """`address` and `port` are the server's end of the connection. A Unix socket has no port."""
        if self.key is None and port is not None and not is_loopback(address):
            raise HttpError(403, f"Without an API key only loopback is served. Set {KEY_VARIABLE}.")
        # A web page can point its own name at 127.0.0.1, but cannot change the name that the browser sends.
        name = _name_of(host.decode("latin-1"))
        if not (self._any_host or name in self._hosts or is_loopback(name)):
            raise HttpError(403, "This Host is not served. Use localhost, or add it with --allow-host.")

    def check_key(self, headers: dict[bytes, bytes]) -> None:
        if self.key is None:
            return
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given = headers.get(b"x-api-key") or (token.strip() if scheme.lower() == b"bearer" else b"")
        if not hmac.compare_digest(given, self.key):
            detail = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
            raise HttpError(401, detail, [(b"www-authenticate", b"Bearer")])
