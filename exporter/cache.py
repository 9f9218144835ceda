"""Gets the bundle for a model: as given, from the cache, or by exporting it."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from . import routes
from .bundle import FUSED_VERSION, GRAPH_VERSION, PRECISIONS, Bundle, is_bundle
from .cache_files import cache_folder, locked
from .checkpoint import Checkpoint
from .errors import ModelError
from .progress import waiting

Location = str | os.PathLike[str]

log = logging.getLogger("fastppl")


def load_bundle(
    model: Location,
    *,
    revision: str | None = None,
    precision: str | None = None,
    device: str = "cpu",
    window: int | None = None,
    trust_remote_code: bool = False,
    wants_fused: bool = True,
) -> Bundle:
    """Opens `model` if it is a bundle; otherwise its bundle in the cache, exported on first use.

    Unless the caller `wants_fused`, a cached int8 bundle without the fused graph is preferred: a run that
    was begun with it then goes on with the very same weights. It also serves where the cache is read-only.
    """
    _check(model, revision, precision, device)
    if is_bundle(Path(model)):
        bundle = Bundle.open(Path(model).resolve())
        own, wanted = bundle.manifest, precision or bundle.manifest.precision
        # A GPU's fp32 graph runs on a CPU too.
        if wanted not in ("fp32", own.precision) or (
            device != own.device and (device, wanted) != ("cpu", "fp32")
        ):
            raise ModelError(
                f"{model} is a bundle for {own.precision} on {own.device}. "
                f"Export its model with --precision {wanted} --device {device}."
            )
        return bundle
    checkpoint = Checkpoint.locate(os.fspath(model), revision)
    key, fill = _prepare(checkpoint, precision or "fp32", device, window, trust_remote_code)
    folder = cache_folder() / "bundles" / key
    if precision == "int8":
        with_fused = folder.with_name(f"{key}-fused{FUSED_VERSION}")
        can_have_fused = with_fused.exists() or os.access(folder.parent, os.W_OK)
        if (wants_fused and can_have_fused) or not folder.exists():
            folder = with_fused
    if not folder.exists():
        _publish_once(fill, folder)
    bundle = Bundle.open(folder)
    # The same files may have reached the cache under another name.
    return Bundle(folder, replace(bundle.manifest, source=checkpoint.name, revision=checkpoint.commit))


def export(
    model: Location,
    bundle: Location,
    *,
    revision: str | None = None,
    precision: str = "fp32",
    device: str = "cpu",
    window: int | None = None,
    trust_remote_code: bool = False,
) -> Bundle:
    """Writes `model`, a Hub id or a folder, as a self-contained bundle in a new folder.

    `device` need not be at hand. `window` is the longest to check a model that is not native for.
    """
    _check(model, revision, precision, device := device.partition(":")[0])
    folder = Path(bundle).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ModelError(f"{bundle} already exists. Name a new or empty folder.")
    if is_bundle(Path(model)):
        raise ModelError(f"{model} is a bundle already. Copy it, or export the model that it was made from.")
    _, fill = _prepare(
        Checkpoint.locate(os.fspath(model), revision), precision, device, window, trust_remote_code
    )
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


def _check(model: Location, revision: str | None, precision: str | None, device: str) -> None:
    if revision and Path(model).is_dir():
        raise ModelError(f"{model} is a folder; only a Hub id takes a revision.")
    if device not in PRECISIONS:
        raise ModelError(f"There is no device {device!r}; choose one of {', '.join(PRECISIONS)}.")
    if precision not in (None, *PRECISIONS[device]):
        raise ModelError(
            f"There is no precision {precision!r} on {device}; choose {' or '.join(PRECISIONS[device])}."
        )


def _prepare(
    checkpoint: Checkpoint, precision: str, device: str, window: int | None, trust_remote_code: bool
) -> tuple[str, Callable[[Path], None]]:
    """The bundle's name in the cache, and a function that writes it."""
    route = routes.choose(checkpoint, trust_remote_code)
    if precision != "fp32" and route.name != "native":
        raise ModelError(
            f"{precision} is not available for {checkpoint.name}, whose graph comes from optimum: "
            "only the native families have it. Use --precision fp32."
        )
    checked = routes.CHECKED_WINDOW if route.plan else max(window or 0, routes.CHECKED_WINDOW)
    listing = "".join(f"{path.name} {_digest(path)}\n" for path in route.files())
    fingerprint = hashlib.sha256((listing + "own code" * route.trusted).encode()).hexdigest()

    def fill(folder: Path) -> None:
        from .convert import convert  # onnx is slow to import, and a cached bundle does not need it.

        route.require_extra()
        log.info("Exporting %s in %s for %s. This is done once.", checkpoint.name, precision, device)
        convert(route, fingerprint, device, precision, checked, folder)

    return (
        f"{fingerprint[:32]}-{precision}-{device}{'' if route.plan else f'-w{checked}'}-v{GRAPH_VERSION}",
        fill,
    )


def _publish_once(fill: Callable[[Path], None], folder: Path) -> None:
    """Of several processes that want the same folder in the cache, one writes it and the others wait."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_suffix(".lock")):
        if not folder.exists():
            _publish(fill, folder, folder.with_suffix(".partial"))


def _publish(fill: Callable[[Path], None], folder: Path, staging: Path) -> None:
    """Makes `folder` appear whole or not at all."""
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        fill(staging)
        for path in staging.iterdir():
            with waiting(f"Saving {path.name}"), path.open("r+b") as file:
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
    with waiting(f"Reading {path.name} for its checksum"), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # A read-only cache costs time only.
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(digest)
    return digest
