"""HOST:PORT addresses, as settings give them."""

import ipaddress
import re
from dataclasses import dataclass

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]*)):([0-9]{1,5})")
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """`:9092` means every interface, as it does to Go programs."""
        match = _ADDRESS.fullmatch(text.strip())
        if not match or int(match[3]) > 65535:
            raise ValueError("must be HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092")
        return cls(match[1] or match[2] or "0.0.0.0", int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def from_this_machine(self) -> "Address":
        """Where to call a server that listens here."""
        return Address(_LOOPBACK_OF_WILDCARD.get(self.host, self.host), self.port)
