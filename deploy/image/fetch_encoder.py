"""Fills the hub client's cache with an encoder, if one is named, and with its static table."""

import sys

from stream_nb import encoders
from stream_nb.errors import InputError

if __name__ == "__main__":
    name, encoding = sys.argv[1:]
    if encoding not in ("full", "static"):
        sys.exit(f"ENCODING must be full or static, not {encoding!r}")
    try:
        if name:
            print(name, encoding, encoders.load(name, encoding).digest)
    except InputError as error:
        sys.exit(str(error))
