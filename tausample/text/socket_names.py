"""The names that `--io` gives to sockets."""

import ipaddress
import socket

import numpy as np

# What BPF and the runtime find out about a socket. An IPv4 peer takes the first four bytes.
FACTS = np.dtype([("family", "u4"), ("type", "u4"), ("peer", "V16")])
_INTERNET_PROTOCOLS = {socket.SOCK_STREAM: "TCP", socket.SOCK_DGRAM: "UDP"}


def from_facts(facts: bytes) -> str:
    """Returns a socket's name. It leaves out ports, which differ from run to run."""
    family, kind, peer = np.frombuffer(facts, FACTS, 1)[0].item()
    if family not in (socket.AF_INET, socket.AF_INET6):
        known = {socket.AF_UNIX: "Unix socket", socket.AF_NETLINK: "netlink socket"}
        return known.get(family, f"socket of family {family}")
    address = ipaddress.ip_address(peer[:4] if family == socket.AF_INET else peer)
    address = getattr(address, "ipv4_mapped", None) or address
    name = f"{_INTERNET_PROTOCOLS.get(kind, 'IP')} socket"
    return f"{name} to {address}" if int(address) else name
