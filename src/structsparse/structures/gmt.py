"""The .gmt format: a set's name, a description and its members on each line, separated by tabs."""

import codecs
import csv
import os
import zlib
from collections import deque
from collections.abc import Iterator
from io import BufferedIOBase

from .. import limits


def read_gmt(path: str | os.PathLike[str]) -> dict[str, list[str]]:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, got {type(path).__name__}")
    sets: dict[str, list[str]] = {}
    first_line: dict[str, int] = {}
    text = _read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    for number, line in enumerate(text.split("\n"), 1):
        where = f"{os.fspath(path)}, line {number}"
        try:
            # One line at a time, so that a stray quote cannot swallow the next set.
            cells = [
                cell.strip() for cell in next(csv.reader([line], delimiter="\t", skipinitialspace=True, strict=True))
            ]
        except csv.Error:
            cells = [cell.strip().strip('"') for cell in line.split("\t")]
        if not any(cells):
            continue
        if len(cells) == 1:
            raise ValueError(f"{where} has no tabs; a line holds a name, a description and members, tab-separated")
        name, members = cells[0], list(dict.fromkeys(filter(None, cells[2:])))
        if not name:
            raise ValueError(f"{where} has no set name")
        if name in sets:
            raise ValueError(f"{where}: duplicate set name {name!r}, first on line {first_line[name]}")
        if not members:
            raise ValueError(f"{where}: set {name!r} has no members after its description")
        sets[name], first_line[name] = members, number
    if not sets:
        raise ValueError(f"{os.fspath(path)} is empty: it holds no sets")
    return sets


def _pieces(source: BufferedIOBase, path: str | os.PathLike[str]) -> Iterator[bytes]:
    size = 0
    while piece := source.read(2**20):
        if (size := size + len(piece)) > limits.GMT_BYTES:
            raise ValueError(f"{os.fspath(path)} is past the limit of {limits.GMT_BYTES:,} bytes")
        yield piece


def _read_text(path: str | os.PathLike[str]) -> str:
    import gzip

    with open(path, "rb") as file:
        try:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            if file.seekable():  # a first pass that keeps nothing refuses a huge file without the memory for it
                deque(_pieces(source, path), maxlen=0)
                source.seek(0)
            raw = b"".join(_pieces(source, path))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{os.fspath(path)} is a damaged gzip file: {error}") from None
    try:
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{os.fspath(path)}, line {line} is not UTF-8 or UTF-16; save it as one of them") from None
    if "\0" in text:
        raise ValueError(f"{os.fspath(path)} is not text, or is UTF-16 without a byte order mark; save it as UTF-8")
    return text
