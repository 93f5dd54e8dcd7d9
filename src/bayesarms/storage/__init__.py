"""Saving and loading, without pickle. docs/file-format.md describes the format."""

from bayesarms.storage._loading import load, restore, saved_tokens
from bayesarms.storage._parts import is_builtin, parameters, read_part, write_part
from bayesarms.storage._saving import dump, dump_model
from bayesarms.storage._values import MissingCodeError, NotPlainError, Reader, Writer

__all__ = [
    "MissingCodeError",
    "NotPlainError",
    "Reader",
    "Writer",
    "dump",
    "dump_model",
    "is_builtin",
    "load",
    "parameters",
    "read_part",
    "restore",
    "saved_tokens",
    "write_part",
]
