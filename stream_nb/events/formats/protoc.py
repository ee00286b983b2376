"""Turns a Protobuf schema, and those that it imports, into descriptors."""

import base64
import binascii
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from stream_nb.errors import Unavailable, printable
from stream_nb.events.formats.lookups import BadSchema, Source

_OWN_NAME = "stream-nb-schema.proto"
_TIMEOUT_SECONDS = 30
_IMPORT = re.compile(r"""\bimport\s*(?:public|weak)?\s*["']([^"']+)["']""")
# Confluent's registry spells out a map's entry with this option, which protoc keeps for itself.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\s*=\s*true\s*;")
# A registry takes these as given, and lists no reference for them.
_BUILT_IN = re.compile(r"((?:google/(?:protobuf|type|api|rpc)|confluent)(?:/\w+)+)\.proto")

Files = dict[str, Any]  # descriptors by name, each after those that it imports


def describe(sources: list[Source]) -> tuple[Any, Any]:
    """Returns the last source's FileDescriptorProto, and a pool that has it."""
    files: Files = {}
    for name, text in sources:
        if not _add_built_in(name, files):
            file = _descriptor(text, files)
            file.name = name or _OWN_NAME
            files[file.name] = file
    pool = DescriptorPool()
    try:
        for file in files.values():
            pool.Add(file)
    except TypeError as error:
        raise _invalid(str(error)) from None
    return files[_OWN_NAME], pool


def _descriptor(text: str, files: Files) -> Any:
    """Returns the descriptor of a schema.

    Some registries give back the base64 of a descriptor, if that is what the producer sent.
    """
    file = None
    with suppress(binascii.Error, ValueError, DecodeError):
        file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    for name in _IMPORT.findall(text) if file is None else file.dependency:
        _add_built_in(name, files)
    return _compiled(text, files) if file is None else file


def _add_built_in(name: str, files: Files) -> bool:
    match = _BUILT_IN.fullmatch(name)
    if match and name not in files:
        package = "confluent_kafka.schema_registry." if name.startswith("confluent") else ""
        with suppress(ImportError):
            _add(import_module(f"{package}{match[1].replace('/', '.')}_pb2").DESCRIPTOR, files)
    return bool(match) and name in files


def _add(descriptor: Any, files: Files) -> None:
    for imported in descriptor.dependencies:
        _add(imported, files)
    files.setdefault(descriptor.name, FileDescriptorProto.FromString(descriptor.serialized_pb))


def _compiled(text: str, files: Files) -> Any:
    """Runs protoc in a process of its own, since it reads files and writes its faults to the
    terminal.
    """
    if not find_spec("grpc_tools"):
        raise ImportError("grpc_tools")
    command = [sys.executable, "-P", "-m", "grpc_tools.protoc"]
    try:
        with tempfile.TemporaryDirectory(prefix="stream-nb-") as scratch:
            source, known, result = (Path(scratch, name) for name in (_OWN_NAME, "known", "result"))
            source.write_bytes(_MAP_ENTRY.sub("", text).encode(errors="replace"))
            known.write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
            command += [f"-I{scratch}", f"--descriptor_set_in={known}", f"-o{result}", str(source)]
            done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_SECONDS)
            if not done.returncode:
                file = FileDescriptorSet.FromString(result.read_bytes()).file[-1]
                _order_as_written(file.message_type)
                return file
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"cannot compile a Protobuf schema: {error}; check TMPDIR") from None
    said = done.stderr.decode(errors="replace").replace(f"{scratch}/", "")
    faults = [line for line in said.splitlines() if line.startswith(f"{_OWN_NAME}:")]
    if not faults:  # The fault is then the machine's, and not the schema's.
        raise Unavailable(f"cannot run protoc: {printable(said[-200:])}")
    raise _invalid(faults[0].replace(f"{_OWN_NAME}:", "at "))


def _order_as_written(messages: Any) -> None:
    """Puts nested messages in the order of the schema's text.

    Message indexes count what the text declares, and not the entries that protoc adds.
    """
    for message in messages:
        message.nested_type.sort(key=lambda nested: nested.options.map_entry)
        _order_as_written(message.nested_type)


def _invalid(why: str) -> BadSchema:
    return BadSchema(f"is not valid Protobuf: {printable(why.splitlines()[0][:200])}")
