"""The .gmt format: a set's name, a description and its members on each line, separated by tabs."""

import csv
import os
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from io import BufferedIOBase
from math import inf

from .. import limits
from .._base.checks import format_some, warn

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
BYTE_ORDER_MARK = "\ufeff"
WEIGHT = re.compile(r",\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?$")  # as in GENE,0.87
QUOTED_DESCRIPTION = re.compile(r'^[^\t\n]*\t"(?:[^"\t]|"")*"(?=\t)', re.MULTILINE)


def read_gmt(path: str | os.PathLike[str], encoding: str | None = None) -> dict[str, list[str]]:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, got {type(path).__name__}")
    file = os.fspath(path)
    sets: list[tuple[str, list[str]]] = []
    empty: list[tuple[str, int]] = []
    for number, line in _lines(_decoded(_read_bytes(path), encoding, file)):
        line = line.lstrip(BYTE_ORDER_MARK)  # files that were joined have one each
        if line.lstrip().startswith("#"):
            continue
        cells = _cells(line)
        members = _members(cells[2:])
        if not any(cells) or (cells[0].startswith("#") and not members):  # a spreadsheet quotes comments
            continue
        if len(cells) == 1:
            raise ValueError(
                f"{file}, line {number} has no tabs; a line holds a name, a description and members, tab-separated"
            )
        if not cells[0]:
            raise ValueError(f"{file}, line {number} has no set name")
        if members:
            sets.append((cells[0], members))
        else:
            empty.append((cells[0], number))
    if empty and not sets:
        name, number = empty[0]
        raise ValueError(f"{file}, line {number}: set {name!r} has no members after its description, nor has any other")
    if not sets:
        raise ValueError(f"{file} is empty: it holds no sets")
    if empty:
        warn(f"{file}: empty sets are skipped, {len(empty)} in all: {format_some([name for name, _ in empty], 3)}")
    return dict(zip(_distinct([name for name, _ in sets], file), (members for _, members in sets), strict=True))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line and its number. A spreadsheet quotes a description that holds line breaks, and those end no line."""
    text = re.sub("\r\n?", "\n", text)
    number = 1
    for line in QUOTED_DESCRIPTION.sub(lambda found: found[0].replace("\n", "\r"), text).split("\n"):
        yield number, line.replace("\r", " ")
        number += 1 + line.count("\r")


def _cells(line: str) -> list[str]:
    """One line at a time, so that a stray quote cannot swallow the next set."""
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter="\t", skipinitialspace=True, strict=True))]
    except csv.Error:
        return [_unquoted(cell.strip()) for cell in line.split("\t")]


def _unquoted(cell: str) -> str:
    """Quotes around a part of the cell belong to it."""
    if cell.count('"') == 1:
        return cell.strip('"').strip()
    inside = cell[1:-1]
    whole = cell.startswith('"') and cell.endswith('"') and '"' not in inside.replace('""', "")
    return inside.replace('""', '"').strip() if whole else cell


def _members(cells: list[str]) -> list[str]:
    names = (WEIGHT.sub("", cell).rstrip() if "," in cell else cell for cell in cells)
    return list(dict.fromkeys(filter(None, names)))


def _distinct(names: list[str], file: str) -> list[str]:
    """A name's second set is "name (2)", or the next number that the file does not use itself."""
    taken = set(names)
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name} ({seen[name]})" in taken:
            seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    if renamed := [name for name in distinct if name not in taken]:
        warn(f"{file}: repeated set names are made distinct, {len(renamed)} in all: {format_some(renamed, 3)}")
    return distinct


def _pieces(source: BufferedIOBase, path: str | os.PathLike[str]) -> Iterator[bytes]:
    size = 0
    while piece := source.read(2**20):
        if (size := size + len(piece)) > limits.GMT_BYTES:
            raise ValueError(f"{os.fspath(path)} is past the limit of {limits.GMT_BYTES:,} bytes")
        yield piece


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    import gzip

    with open(path, "rb") as file:
        try:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            if file.seekable():  # a first pass that keeps nothing refuses a huge file without the memory for it
                deque(_pieces(source, path), maxlen=0)
                source.seek(0)
            return b"".join(_pieces(source, path))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{os.fspath(path)} is a damaged gzip file: {error}") from None


def _decoded(raw: bytes, encoding: str | None, file: str) -> str:
    if encoding is None:
        from charset_normalizer import from_bytes

        # Gene symbols look like noise, and would make it take UTF-8 for cp1252. So it is given next to
        # nothing to judge, and the first encoding that decodes the whole file wins.
        match = from_bytes(
            raw, steps=1, chunk_size=1, threshold=inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
        ).best()
        if match is None:
            raise ValueError(f"{file} is not UTF-8, UTF-16 or Windows-1252 text; name its encoding with encoding=")
        text = str(match)
    elif not isinstance(encoding, str):
        raise TypeError(f"encoding must be a name such as 'latin-1', got {encoding!r}")
    else:
        try:
            text = raw.decode(encoding)
        except LookupError:
            raise ValueError(f"encoding must name a text encoding, got {encoding!r}") from None
        except UnicodeDecodeError as error:
            line = len(re.split("\r\n?|\n", raw[: error.start].decode(encoding, "replace")))
            raise ValueError(f"{file}, line {line} is not in the encoding {encoding!r}") from None
    if "\0" in text:
        raise ValueError(
            f"{file} is not text, or is UTF-16 without a byte order mark; for that, pass encoding='utf-16-le' "
            "or 'utf-16-be'. Unpack any archive but gzip first"
        )
    return text
