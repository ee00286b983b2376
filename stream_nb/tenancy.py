"""How an id and an event's features carry their tenant. Both ways are part of the stored format.

With the tenant inside them, the join, the store and the changelog need know nothing of tenants.
"""

MAX_TENANT_BYTES = 255

SCOPE = "\x1d"  # parts a tenant's name from an id of its own
MARKER = 0xC1  # begins packed features that have a tenant; MessagePack never uses this byte


def scoped(tenant: str | None, key: str) -> str:
    return key if tenant is None else f"{tenant}{SCOPE}{key}"


def unscoped(key: str) -> tuple[str | None, str]:
    """
    >>> unscoped(scoped("north", "1001")), unscoped("1001")
    (('north', '1001'), (None, '1001'))
    """
    tenant, has_scope, own = key.partition(SCOPE)
    return (tenant, own) if has_scope else (None, key)


def prefix(tenant: str) -> bytes:
    """Returns the bytes that go before the packed features of this tenant's events."""
    name = tenant.encode()
    return bytes([MARKER, len(name)]) + name


def prefix_of(packed: bytes) -> bytes:
    return packed[: 2 + packed[1]] if len(packed) > 1 and packed[0] == MARKER else b""


def tenant_of(packed: bytes) -> str | None:
    return prefix_of(packed)[2:].decode(errors="replace") or None
