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
from .bundle import FIRST_RULES, FUSED_VERSION, GRAPH_VERSION, PRECISIONS, RULES, TOKENIZER, Bundle, is_bundle
from .cache import cache_folder, locked
from .checkpoint.locate import Checkpoint
from .checksums import listing
from .errors import ModelError
from .former_cache import former_bundle
from .progress import show_elapsed
from .tokenizer.tokenizer_json import Vocabulary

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
    rules: int = RULES,
    wants_fused: bool = True,
) -> Bundle:
    """Opens `model` if it is a bundle; otherwise its bundle in the cache, exported on first use.

    A run that was begun under earlier `rules` gets the tokenizer and the start token of those. In int8 it
    gets the very bundle that began it, if that is still cached. `wants_fused` says which graph that run has.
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
    key, fill = _prepare(checkpoint, precision or "fp32", device, window, trust_remote_code, rules)
    bundles = cache_folder() / "bundles"
    fused = f"-fused{FUSED_VERSION}" if precision == "int8" else ""
    former = None
    if rules == FIRST_RULES and precision == "int8":
        if tokenizer := checkpoint.find(TOKENIZER):
            Vocabulary.read(checkpoint, tokenizer, rules)  # It refuses a run whose token ids were wrong.
        former = None if wants_fused else former_bundle(bundles / key)
        former = former or former_bundle(bundles / f"{key}{fused}")
    bundle = former or _published(bundles / f"{key}{fused}-{_rules_key(checkpoint, rules)}", fill)
    # The same files may have reached the cache under another name.
    manifest = replace(bundle.manifest, source=checkpoint.name, revision=checkpoint.commit)
    return replace(bundle, manifest=manifest)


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
        Checkpoint.locate(os.fspath(model), revision), precision, device, window, trust_remote_code, RULES
    )
    _publish(fill, folder, folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.partial"))
    return Bundle.open(folder)


def received_bundle(key: str, fill: Callable[[Path], None] | None) -> Bundle | None:
    """The cached copy of another machine's bundle. If there is no sound one, `fill` writes it, when given."""
    folder = cache_folder() / "bundles" / f"received-{key}"

    def open_copy(folder: Path) -> Bundle:
        bundle = Bundle.open(folder)
        if bundle.key != key:
            raise ModelError(f"{folder} is not a true copy of the bundle.")
        return bundle

    if fill:
        return _published(folder, fill, open_copy)
    with suppress(ModelError, FileNotFoundError):
        return open_copy(folder)
    return None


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
    checkpoint: Checkpoint,
    precision: str,
    device: str,
    window: int | None,
    trust_remote_code: bool,
    rules: int,
) -> tuple[str, Callable[[Path], None]]:
    """The start of the bundle's name in the cache, and a function that writes it."""
    route = routes.choose(checkpoint, trust_remote_code)
    if precision != "fp32" and route.name != "native":
        raise ModelError(
            f"{precision} is not available for {checkpoint.name}, whose graph comes from optimum: "
            "only the native families have it. Use --precision fp32."
        )
    checked = routes.CHECKED_WINDOW if route.plan else max(window or 0, routes.CHECKED_WINDOW)
    fingerprint = hashlib.sha256((listing(route.files()) + "own code" * route.trusted).encode()).hexdigest()

    def fill(folder: Path) -> None:
        from .convert import convert  # onnx is slow to import, and a cached bundle does not need it.

        route.require_extra()
        log.info("Exporting %s in %s for %s. This is done once.", checkpoint.name, precision, device)
        convert(route, fingerprint, device, precision, checked, rules, folder)

    return (
        f"{fingerprint[:32]}-{precision}-{device}{'' if route.plan else f'-w{checked}'}-v{GRAPH_VERSION}",
        fill,
    )


def _rules_key(checkpoint: Checkpoint, rules: int) -> str:
    """Names the rules, and the files that they read besides those of the model's fingerprint.

    The fingerprint does not take those files in, because runs know their model by it.
    """
    files = listing(filter(None, (checkpoint.added_tokens_file, checkpoint.chat_template_file)))
    return f"r{rules}-{hashlib.sha256(files.encode()).hexdigest()[:8]}"


def _published(
    folder: Path, fill: Callable[[Path], None], open_bundle: Callable[[Path], Bundle] = Bundle.open
) -> Bundle:
    """Opens a bundle of the cache, which `fill` writes first if it is missing or damaged.

    Of several processes that want the same folder, one writes it and the others wait.
    """
    with suppress(ModelError, FileNotFoundError):
        return open_bundle(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_suffix(".lock")):
        if folder.exists():
            with suppress(ModelError, FileNotFoundError):
                return open_bundle(folder)
            log.warning("The cached model in %s is damaged, so it is made again.", folder)
            shutil.rmtree(folder)
        _publish(fill, folder, folder.with_suffix(".partial"))
    return open_bundle(folder)


def _publish(fill: Callable[[Path], None], folder: Path, staging: Path) -> None:
    """Makes `folder` appear whole or not at all."""
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        fill(staging)
        for path in staging.iterdir():
            with show_elapsed(f"Saving {path.name}"), path.open("r+b") as file:
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            folder.rmdir()
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
