"""Dotted paths into a record's body. A key with a dot in it comes before a nested one."""

from typing import Any

from stream_nb.model.input.features import MAX_DEPTH

Body = dict[str, Any]


def find(body: Body, path: str, missing: Any = None) -> Any:
    if path in body:
        return body[path]
    head, _, rest = path.partition(".")
    inner = body.get(head)
    return find(inner, rest, missing) if rest and type(inner) is dict else missing


def take(body: Body, path: str, missing: Any = None) -> Any:
    """Removes the value from `body`. Nested objects are copied first, as they may be shared.

    >>> body = {"case": {"ref": 7, "by": "ann"}}
    >>> take(body, "case.ref"), body
    (7, {'case': {'by': 'ann'}})
    """
    if path in body:
        return body.pop(path)
    head, _, rest = path.partition(".")
    inner = body.get(head)
    if not rest or type(inner) is not dict:
        return missing
    body[head] = inner = inner.copy()
    return take(inner, rest, missing)


def by_path(body: Body, prefix: str = "", depth: int = MAX_DEPTH) -> Body:
    """Returns the values of nested objects by their dotted paths.

    Lists stay whole, and so does an object that is nested too deeply to be a feature.
    """
    found: Body = {}
    for name, value in body.items():
        if type(value) is dict and depth:
            found |= by_path(value, f"{prefix}{name}.", depth - 1)
        else:
            found[prefix + name] = value
    return found
