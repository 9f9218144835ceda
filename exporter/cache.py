"""Gets the bundle for a model: as given, from the cache, or by exporting it."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from . import families
from .bundle import GRAPH_VERSION, PRECISIONS, Bundle, is_bundle
from .checkpoint import Checkpoint
from .errors import ModelError

Location = str | os.PathLike[str]

log = logging.getLogger("fastppl")


def load_bundle(model: Location, *, revision: str | None = None, precision: str | None = None) -> Bundle:
    """Opens `model` if it is a bundle; otherwise its bundle in the cache, exported on first use."""
    _check(model, revision, precision)
    if is_bundle(Path(model)):
        bundle = Bundle.open(Path(model).resolve())
        if precision not in (None, "fp32", bundle.manifest.precision):
            raise ModelError(
                f"{model} holds no {precision} graph. Export its model with --precision {precision}."
            )
        return bundle
    checkpoint, precision = Checkpoint.locate(os.fspath(model), revision), precision or "fp32"
    fingerprint, fill = _prepare(checkpoint, precision)
    folder = cache_folder() / "bundles" / f"{fingerprint[:32]}-{precision}-cpu-v{GRAPH_VERSION}"
    if not folder.exists():
        log.info("Exporting %s in %s; later runs load it from the cache.", checkpoint.name, precision)
        _publish_once(fill, folder)
    bundle = Bundle.open(folder)
    # The same files may have reached the cache under another name.
    return Bundle(folder, replace(bundle.manifest, source=checkpoint.name, revision=checkpoint.commit))


def export(
    model: Location, bundle: Location, *, revision: str | None = None, precision: str = "fp32"
) -> Bundle:
    """Writes `model`, a Hub id or a checkpoint folder, as a self-contained bundle in a new folder."""
    _check(model, revision, precision)
    folder = Path(bundle).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ModelError(f"{bundle} already exists. Name a new or empty folder.")
    if is_bundle(Path(model)):
        raise ModelError(f"{model} is a bundle already. Copy it, or export the model that it was made from.")
    _, fill = _prepare(Checkpoint.locate(os.fspath(model), revision), precision)
    _publish(fill, folder, folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.partial"))
    return Bundle.open(folder)


def bundle_key(bundle: Bundle) -> str:
    """Names the bundle's very bytes: two machines may round a calibration differently."""
    listing = "".join(f"{name} {_digest(bundle.folder / name)}\n" for name in sorted(bundle.manifest.files))
    return hashlib.sha256(listing.encode()).hexdigest()[:32]


def received_bundle(key: str, fill: Callable[[Path], None] | None) -> Bundle | None:
    """The cached copy of another machine's bundle. If there is none, `fill` writes it, when given."""
    folder = cache_folder() / "bundles" / f"received-{key}"
    if fill:
        _publish_once(fill, folder)
    return Bundle.open(folder) if folder.exists() else None


def cache_folder() -> Path:
    return Path(os.environ.get("FASTPPL_CACHE") or user_cache_path("fastppl")).expanduser().resolve()


def _check(model: Location, revision: str | None, precision: str | None) -> None:
    if revision and Path(model).is_dir():
        raise ModelError(f"{model} is a folder; only a Hub id takes a revision.")
    if precision not in (None, *PRECISIONS):
        raise ModelError(f"There is no precision {precision!r}; choose {' or '.join(PRECISIONS)}.")


def _prepare(checkpoint: Checkpoint, precision: str) -> tuple[str, Callable[[Path], None]]:
    """The checkpoint's fingerprint, and a function that writes its bundle."""
    plan = families.plan(checkpoint.name, checkpoint.config)  # Refuses before any weights are downloaded.
    listing = "".join(f"{path.name} {_digest(path)}\n" for path in checkpoint.files())
    fingerprint = hashlib.sha256(listing.encode()).hexdigest()

    def fill(folder: Path) -> None:
        from .convert import convert  # onnx is slow to import, and a cached bundle does not need it.

        convert(checkpoint, plan, fingerprint, precision, folder)

    return fingerprint, fill


def _publish_once(fill: Callable[[Path], None], folder: Path) -> None:
    """Of several processes that want the same folder in the cache, one writes it and the others wait."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            _publish(fill, folder, folder.with_suffix(".partial"))


def _publish(fill: Callable[[Path], None], folder: Path, staging: Path) -> None:
    """Makes `folder` appear whole or not at all."""
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        fill(staging)
        for path in staging.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            folder.rmdir()
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _digest(path: Path) -> str:
    """The SHA-256 of the whole file, remembered until the file is touched."""
    stat = path.stat()
    state = (path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    note = cache_folder() / "digests" / hashlib.sha256(repr(state).encode()).hexdigest()
    with suppress(OSError):
        if len(known := note.read_text()) == 64:
            return known
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # A read-only cache costs time only.
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(digest)
    return digest
