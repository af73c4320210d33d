"""Folders, zip archives and compressed files: finding the bytes to read."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rbmkit.io import guards
from rbmkit.io.guards import check_size, parsing
from rbmkit.io.options import hint, listed, quoted
from rbmkit.io.source import Log

_COMPRESSIONS: dict[str, tuple[tuple[bytes, ...], Callable[[IO[bytes]], Any]]] = {
    "gzip": ((b"\x1f\x8b",), gzip.open),
    "bzip2": (tuple(b"BZh%d1AY" % level for level in range(1, 10)), bz2.open),
    "xz": ((b"\xfd7zXZ\0",), lzma.open),
}
_PAPERWORK = ("readme", "license", "licence", "copying", "thumbs", "desktop")
_MAX_LAYERS = 4
_CHUNK = 2**24


@dataclass(frozen=True)
class Blob:
    """One file, on disk or unpacked in memory."""

    name: str
    content: Path | bytes

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def open(self) -> IO[bytes]:
        if isinstance(self.content, Path):
            return self.content.open("rb")
        return io.BytesIO(self.content)

    def read(self, size: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(size)


def unpack(path: Path, member: str | None, log: Log) -> list[Blob]:
    """The one data file at `path`, or the several text files of a folder or archive."""
    if path.is_dir():
        files = {
            file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()
        }
        blobs = [Blob(name, files[name]) for name in _choose(files, member, log)]
        member = None
    else:
        # A pipe can be read only once.
        blobs = [Blob(path.name, path if path.is_file() else path.read_bytes())]
    for _ in range(_MAX_LAYERS):
        if len(blobs) > 1:
            return blobs
        inner = _decompress(blobs[0])
        if inner is None and zip_format(blobs[0]) == "zip":
            inner, member = _unzip(blobs[0], member, log), None
        if inner is None:
            if member is not None:
                raise ValueError(f"it is not a zip or a folder; omit {hint('member', member)}.")
            return blobs
        blobs = inner
    raise ValueError("it is an archive of archives. Unpack it first.")


def zip_format(blob: Blob) -> str | None:
    """Tells xlsx and npz from a plain zip, and checks the unpacked size of the first two."""
    if blob.read(4) not in (b"PK\x03\x04", b"PK\x05\x06"):
        return None
    with parsing("a zip archive"), blob.open() as stream, zipfile.ZipFile(stream) as archive:
        sizes = {info.filename: info.file_size for info in archive.infolist()}
    if "xl/workbook.xml" in sizes:
        check_size(sum(sizes.values()))
        return "xlsx"
    if "[Content_Types].xml" in sizes or "mimetype" in sizes:
        raise ValueError("it is an office document but not xlsx. Save it as xlsx or CSV.")
    if sizes and blob.suffix != ".zip" and all(name.endswith(".npy") for name in sizes):
        return "npz"
    return "zip"


def _decompress(blob: Blob) -> list[Blob] | None:
    start = blob.read(8)
    for kind, (magic, opener) in _COMPRESSIONS.items():
        if start.startswith(magic):
            unpacked = io.BytesIO()
            with parsing(f"a {kind} file"), blob.open() as stream, opener(stream) as inner:
                while unpacked.tell() <= guards.MAX_UNPACKED_BYTES:
                    if not unpacked.write(inner.read(_CHUNK)):
                        break
            check_size(unpacked.tell())
            packed_name = blob.suffix in (".gz", ".gzip", ".bz2", ".xz")
            name = blob.name[: -len(blob.suffix)] if packed_name else blob.name
            return [Blob(name, unpacked.getvalue())]
    return None


def _unzip(blob: Blob, member: str | None, log: Log) -> list[Blob]:
    with blob.open() as stream, zipfile.ZipFile(stream) as archive:
        infos = {info.filename: info for info in archive.infolist() if info.filename[-1:] != "/"}
        names = _choose(infos, member, log)
        check_size(sum(infos[name].file_size for name in names))
        if any(infos[name].flag_bits & 1 for name in names):
            raise ValueError("it is protected by a password. Unpack it first.")
        blobs = []
        with parsing("a zip archive"):
            for name in names:
                with archive.open(name) as inner:
                    # A bounded read, in case the archive understates the size.
                    blobs.append(Blob(name, inner.read(infos[name].file_size + 1)))
        return blobs


def _choose(everything: Collection[str], member: str | None, log: Log) -> list[str]:
    if len(everything) > guards.MAX_MEMBERS:
        raise ValueError(f"it holds more than the limit of {guards.MAX_MEMBERS:,} files.")
    names = sorted(name for name in everything if not _is_hidden(name))
    if member is not None:
        by_last_part = [name for name in names if PurePosixPath(name).name == member]
        found = [member] if member in everything else by_last_part
        if len(found) != 1:
            raise ValueError(f"it has no one file {quoted(member)}; it holds {listed(names)}.")
        return found
    data = [name for name in names if PurePosixPath(name).stem.lower() not in _PAPERWORK]
    if not data:
        raise ValueError("it holds no data file.")
    if len(data) > 1 and not all(map(_may_be_document, data)):
        raise several_files(data)
    if len(data) < len(names):
        log.note(f"Passed over {listed(sorted(set(names) - set(data)))}.")
    return data


def several_files(names: list[str]) -> ValueError:
    return ValueError(
        f"it holds several files: {listed(names)}. Choose one, as in {hint('member', names[0])}."
    )


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) for part in PurePosixPath(name).parts)


def _may_be_document(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in ("", ".txt", ".text", ".md", ".rst")
