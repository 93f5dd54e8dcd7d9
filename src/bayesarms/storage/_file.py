"""The container of a saved agent: a prefix, a JSON header, raw arrays and a checksum."""

import hashlib
import json
import os
import secrets
import shutil
import struct
from pathlib import Path
from typing import Any

MAGIC = b"\x89BAYESARMS\r\n"
VERSION = 2

_PREFIX = struct.Struct("<12sIQQ")  # magic, version, and the lengths of the header and the arrays
_CHECKSUM = hashlib.sha256().digest_size


def pack(header: Any, arrays: bytes | bytearray) -> bytes:
    text = json.dumps(header, separators=(",", ":"), allow_nan=False).encode()
    body = b"".join([_PREFIX.pack(MAGIC, VERSION, len(text), len(arrays)), text, arrays])
    return body + hashlib.sha256(body).digest()


def unpack(content: bytes, name: str) -> tuple[Any, memoryview]:
    """The header and the arrays' bytes. `name` is what errors call the content."""
    end = _PREFIX.size + _header_length(content[: _PREFIX.size], len(content), name)
    body = memoryview(content)[:-_CHECKSUM]
    if hashlib.sha256(body).digest() != content[-_CHECKSUM:]:
        raise ValueError(f"{name} is damaged: its checksum does not match")
    try:
        return json.loads(content[_PREFIX.size : end]), body[end:]
    except (ValueError, RecursionError):
        raise ValueError(f"{name} is damaged: its header is not JSON") from None


def read(path: Path) -> bytes:
    """A file's content, once its first bytes show that it is worth reading."""
    with path.open("rb") as file:
        _header_length(file.read(_PREFIX.size), os.fstat(file.fileno()).st_size, str(path))
        file.seek(0)
        return file.read()


def write(path: Path, content: bytes) -> None:
    """Whenever the process or the machine stops, the path holds the old content or the new."""
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save in")
    draft = path.with_name(f".bayesarms-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the new name is durable only once the folder is
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _header_length(prefix: bytes, size: int, name: str) -> int:
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise ValueError(f"{name} is not a saved bayesarms agent")
    if len(prefix) < _PREFIX.size:
        raise ValueError(f"{name} is truncated: it has only {size} bytes")
    _, version, header, arrays = _PREFIX.unpack(prefix)
    if version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, which is newer than the version {VERSION} "
            "that this release reads. Upgrade bayesarms"
        )
    if (claimed := _PREFIX.size + header + arrays + _CHECKSUM) != size:
        raise ValueError(
            f"{name} is truncated or damaged: it claims {claimed:,} bytes, but has {size:,}"
        )
    return int(header)
