"""A bundle in memory, and reading and writing its directory whole."""

import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import msgspec
import numpy as np

from graformer_deploy.bundle.manifest import FORMAT_VERSION, Manifest, Precision, Version
from graformer_deploy.errors import InputError, UnavailableError
from graformer_deploy.pose.frontend import Frontend, with_file_layouts
from graformer_deploy.system.files import check_writable, exchange, sync

MANIFEST, SEAL = "manifest.json", "manifest.sha256"
CHECKPOINT, PROBE_INPUTS, PROBE_OUTPUTS = "model.safetensors", "probe_inputs.npy", "probe_outputs.npy"
MAX_FILE_BYTES = 2**30

# The lists that the manifest keeps on one line each.
_NAMED_ROW = re.compile(rb'\[\n\s*"\w+",\n(\s*("\w+"|[\w.-]+),?\n){1,2}\s*\]')  # an argument, a section or a column
_ROW_OF_NUMBERS = re.compile(rb"\[\n[-+\d\s.,e]*\]")


def graph_name(precision: Precision) -> str:
    return f"model.{precision}.onnx"


def lift_graph_name(precision: str) -> str:
    return f"lift.{precision}.onnx"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def npy_bytes(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), np.ascontiguousarray(array, "<f4"))
    return buffer.getvalue()


@dataclass(frozen=True)
class Bundle:
    """Files are held as the bytes that were hashed, so what runs is what was checked."""

    manifest: Manifest
    files: Mapping[str, bytes]

    @cached_property
    def frontend(self) -> Frontend:
        layouts = {name: np.array(rows, dtype=float) for name, rows in self.manifest.layouts.items()}
        skeleton = self.manifest.skeleton
        if self.manifest.format_version < 3:
            layouts = with_file_layouts(layouts, skeleton)
        prior = None if self.manifest.prior is None else np.array(self.manifest.prior)
        return Frontend(skeleton, self.manifest.normalisation, layouts, prior)

    @property
    def checkpoint(self) -> bytes:
        if CHECKPOINT not in self.files:
            raise UnavailableError("this bundle was stripped of its checkpoint; use the one that it was stripped from")
        return self.files[CHECKPOINT]

    @cached_property
    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Inputs, and the FP32 network's root-relative outputs."""
        return np.load(io.BytesIO(self.files[PROBE_INPUTS])), np.load(io.BytesIO(self.files[PROBE_OUTPUTS]))

    @cached_property
    def lift_probes(self) -> dict[str, np.ndarray]:
        """Each column (rows, length) of the manifest's `lift_probes`, by name."""
        probes = self.manifest.lift_probes
        assert probes is not None
        ends = np.cumsum([column.length for column in probes.columns])
        columns = np.hsplit(np.load(io.BytesIO(self.files[probes.file])), ends[:-1])
        return {column.name: values for column, values in zip(probes.columns, columns, strict=True)}


def read_bundle(path: str | Path) -> Bundle:
    path = Path(path)
    if not (path / MANIFEST).is_file():
        best = path / "best.safetensors"  # a training run's
        advice = f"for its checkpoint, give {best}" if best.is_file() else "make one with `gfdeploy compile`"
        raise InputError(f"{path} is not a bundle: it has no {MANIFEST}; {advice}")
    while True:
        directory = path.stat()
        try:
            return _read(path)
        except (InputError, FileNotFoundError):
            if path.stat().st_ctime_ns == directory.st_ctime_ns:  # else a compile replaced it meanwhile
                raise


def _read(path: Path) -> Bundle:
    def damaged(cause: str) -> InputError:
        return InputError(f"the bundle {path} is damaged: {cause}; copy or compile it again")

    def content(name: str) -> bytes:
        file = path / name
        if not re.fullmatch(r"\w[\w.-]*", name) or file.resolve().parent != path.resolve():
            raise damaged(f"its manifest names {name!r}, which is outside the bundle")
        if not file.is_file():
            raise damaged(f"{name} is missing")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise damaged(f"{name} is larger than {MAX_FILE_BYTES:,} bytes")
        return file.read_bytes()

    text = content(MANIFEST)
    try:
        if (version := msgspec.json.decode(text, type=Version).format_version) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, newer than {FORMAT_VERSION}; upgrade gfdeploy")
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(f"{MANIFEST} cannot be read ({error})") from None
    files = {name: content(name) for name in manifest.files}
    for name, digest in manifest.files.items():
        if sha256(files[name]) != digest:
            raise damaged(f"{name} does not match its SHA-256")
    needed = [PROBE_INPUTS, PROBE_OUTPUTS, *([manifest.lift_probes.file] if manifest.lift_probes else [])]
    needed += [artifact.file for artifact in manifest.artifacts + manifest.lift_artifacts]
    if unlisted := [name for name in needed if name not in files]:
        raise damaged(f"its manifest has no SHA-256 for {unlisted[0]!r}, or names a file outside the bundle")
    if content(SEAL) != _seal(text):
        raise damaged(f"{MANIFEST} does not match {SEAL}")
    return Bundle(manifest, files)


def _seal(manifest: bytes) -> bytes:
    return f"{sha256(manifest)}  {MANIFEST}\n".encode()


def check_destination(path: Path) -> None:
    """Raise InputError now if `write_bundle` would refuse this place or be unable to write there."""
    _refuse_others_files(path)
    check_writable(path.resolve().parent, directory=True)


def _refuse_others_files(path: Path) -> None:
    if not path.exists():
        return
    is_bundle = any((path / name).is_file() for name in (SEAL, PROBE_INPUTS))
    if not path.is_dir() or (any(path.iterdir()) and not is_bundle):
        raise InputError(f"{path} exists and is not a bundle, so it is left alone; choose another --out")
    if Path.cwd().is_relative_to(path.resolve()):
        raise InputError(f"{path} holds the working directory, and a bundle is replaced whole; choose another --out")


def write_bundle(bundle: Bundle, path: Path) -> None:
    """Put the bundle at `path` in one step. Files that the user added to a bundle already there are kept."""
    from filelock import FileLock  # a device that only runs bundles need not have it

    _refuse_others_files(path)
    path = path.resolve()
    digests = {name: sha256(content) for name, content in sorted(bundle.files.items())}
    manifest = msgspec.structs.replace(bundle.manifest, files=digests)
    text = msgspec.json.format(msgspec.json.encode(manifest), indent=1)
    text = _ROW_OF_NUMBERS.sub(_on_one_line, _NAMED_ROW.sub(_on_one_line, text))
    draft = path.with_name(f".draft-{uuid4().hex[:8]}")
    draft.mkdir(parents=True)
    try:
        if path.is_dir():
            shutil.copymode(path, draft)
        for name, content in {**bundle.files, MANIFEST: text, SEAL: _seal(text)}.items():
            (draft / name).write_bytes(content)
            sync(draft / name)
            with suppress(FileNotFoundError):
                shutil.copymode(path / name, draft / name)
        with FileLock(Path(tempfile.gettempdir(), f"gfdeploy-{sha256(bytes(path))[:16]}.lock")):
            try:
                draft.rename(path)
            except OSError:
                _refuse_others_files(path)
                _copy_additions(path, draft)
                exchange(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _on_one_line(row: re.Match[bytes]) -> bytes:
    return b"".join(row[0].split())


def _copy_additions(old: Path, new: Path) -> None:
    class Listing(msgspec.Struct):
        files: dict[str, str]

    def ours(directory: str, names: list[str]) -> set[str]:
        if Path(directory) != old:
            return set()
        try:
            listed = set(msgspec.json.decode((old / MANIFEST).read_bytes(), type=Listing).files)
        except (OSError, ValueError):
            listed = set()  # with a damaged manifest there is no telling, so keep everything
        return listed | {file.name for file in new.iterdir()}

    shutil.copytree(old, new, symlinks=True, ignore=ours, dirs_exist_ok=True)
