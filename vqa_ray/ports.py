"""Addresses to listen on."""

import socket
from contextlib import suppress
from ipaddress import ip_address

from vqa_ray.errors import UserError


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise UserError(f"cannot listen on port {port} of {host}: {reason}; give another --port or --host") from error
