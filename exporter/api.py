"""Gets the bundle for a model: as given, from the cache, or by exporting it."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from .bundle import FIRST_RULES, PRECISIONS, RULES, TOKENIZER, Bundle, is_bundle
from .cache import cache_folder, cached_bytes, cached_folder, publish_folder, record_source
from .checkpoint.locate import Checkpoint, named_graph
from .errors import ModelError
from .probe import Probe, as_batch, log_probs_on_cpu, mean_error, short_window
from .progress import show_elapsed
from .routes import ExportJob, choose_route
from .tokenizer.chat_template import read_source
from .tokenizer.codec import Tokenizer
from .tokenizer.tokenizer_json import TokenizerJson

Location = str | os.PathLike[str]

# Sound int8 weights are off by less than this, in nats for a token. A false alarm costs only an export.
_MOST_INT8_ERROR = 0.25

log = logging.getLogger("fastppl")


def export(
    model: Location,
    bundle: Location,
    *,
    revision: str | None = None,
    tokenizer: Location | None = None,
    chat_template: Location | None = None,
    precision: str = "fp32",
    device: str = "cpu",
    window: int | None = None,
    trust_remote_code: bool = False,
) -> Bundle:
    """Writes `model`, a Hub id or a folder, as a self-contained bundle in the new folder `bundle`.

    `tokenizer` is the folder or the Hub id of another model, whose tokenizer is to be used. `chat_template`
    is a Jinja file, which the bundle gets in place of the model's own template.
    This machine need not have the `device`. A model of no native family is checked up to `window` tokens.
    """
    device = device.partition(":")[0]
    _check_arguments(model, revision, precision, device)
    folder = Path(bundle).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ModelError(f"{bundle} already exists. Name a new or empty folder.")
    if is_bundle(Path(model)):
        raise ModelError(f"{model} is a bundle already. Copy it, or export the model that it was made from.")
    route = choose_route(Checkpoint.locate(model, revision, tokenizer), trust_remote_code)
    job = ExportJob(route, precision, device, window, RULES, read_source(chat_template))
    staging = folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.partial")
    publish_folder(folder, partial(_write_bundle, job), staging)
    return Bundle.open(folder)


def load_bundle(
    model: Location,
    *,
    revision: str | None = None,
    tokenizer: Location | None = None,
    chat_template: str | None = None,
    precision: str | None = None,
    device: str = "cpu",
    window: int | None = None,
    trust_remote_code: bool = False,
    rules: int = RULES,
    wants_fused: bool = True,
) -> Bundle:
    """Opens `model` if it is a bundle, and otherwise its bundle in the cache, which is exported on first use.

    A run that was begun under earlier `rules` gets the tokenizer and the start token of those. In int8 it
    gets the very bundle that began it, if that is still cached. `wants_fused` says which graph that run has.
    `chat_template` is the source of the user's template, whose first tokens an int8 graph must have built in.
    """
    _check_arguments(model, revision, precision, device)
    if is_bundle(Path(model)):
        if tokenizer:
            raise ModelError(f"{model} is a bundle, which has its tokenizer built in. Leave out --tokenizer.")
        return _open_users_bundle(model, precision, device)
    checkpoint = Checkpoint.locate(model, revision, tokenizer)
    route = choose_route(checkpoint, trust_remote_code)
    chat_template = chat_template if precision == "int8" else None  # Any other graph serves every template.
    job = ExportJob(route, precision or "fp32", device, window, rules, chat_template)
    bundle = _first_rules_bundle(job, wants_fused) if rules == FIRST_RULES and precision == "int8" else None
    if bundle is None:
        bundle = cached_folder(_in_cache(job.cache_name()), partial(_write_bundle, job), Bundle.open)
    record_source(bundle.folder, os.fspath(model), revision)
    # The same files may have reached the cache under another name.
    manifest = replace(bundle.manifest, source=checkpoint.name, revision=checkpoint.commit)
    return replace(bundle, manifest=manifest)


def is_onnx_model(model: Location) -> bool:
    """Tells whether `model` is a user's own ONNX graph, or the folder of one. It reads no large file."""
    return named_graph(Path(model)) is not None


def received_bundle(key: str, fill: Callable[[Path], None] | None) -> Bundle | None:
    """Returns the cached copy of another machine's bundle. `fill`, if given, writes one that is lacking."""

    def open_copy(folder: Path) -> Bundle:
        bundle = Bundle.open(folder)
        if bundle.key != key:
            raise ModelError(f"{folder} is not a true copy of the bundle.")
        return bundle

    folder = _in_cache(f"received-{key}")
    if fill:
        return cached_folder(folder, fill, open_copy)
    with suppress(ModelError, FileNotFoundError):
        return open_copy(folder)
    return None


def _check_arguments(model: Location, revision: str | None, precision: str | None, device: str) -> None:
    if revision and Path(model).exists():
        raise ModelError(f"{model} is on this machine; only a Hub id takes a revision.")
    if device not in PRECISIONS:
        raise ModelError(f"There is no device {device!r}; choose one of {', '.join(PRECISIONS)}.")
    if precision not in (None, *PRECISIONS[device]):
        choices = " or ".join(PRECISIONS[device])
        raise ModelError(f"There is no precision {precision!r} on {device}; choose {choices}.")


def _open_users_bundle(folder: Location, precision: str | None, device: str) -> Bundle:
    bundle = Bundle.open(Path(folder).resolve())
    manifest = bundle.manifest
    precision = precision or manifest.precision
    # A GPU's fp32 graph runs on a CPU too.
    runs_on_device = device == manifest.device or (device, precision) == ("cpu", "fp32")
    if precision not in ("fp32", manifest.precision) or not runs_on_device:
        raise ModelError(
            f"{folder} is a bundle for {manifest.precision} on {manifest.device}. "
            f"Export its model with --precision {precision} --device {device}."
        )
    return bundle


def _in_cache(name: str) -> Path:
    return cache_folder() / "bundles" / name


def _write_bundle(job: ExportJob, folder: Path) -> None:
    from .convert import convert  # onnx is slow to import, and a cached bundle does not need it.

    job.route.require_extra()
    checkpoint = job.route.checkpoint
    precision = "as it is" if job.route.name == "onnx" else f"in {job.precision}"
    log.info("Exporting %s %s for %s. This is done once.", checkpoint.name, precision, job.device)
    if checkpoint.adapter:
        log.info("The adapter is merged into %s.", checkpoint.base.name)
    convert(job, folder)


def _first_rules_bundle(job: ExportJob, wants_fused: bool) -> Bundle | None:
    """Returns the cached int8 bundle that began a run of the first rules, so that the run keeps its weights.

    Such a bundle has no checksums. It is tested once, and is then held to the bytes that it had at that time.
    """
    tokenizer = job.route.checkpoint.tokenizer.find(TOKENIZER)
    if tokenizer:
        TokenizerJson.read(job.route.checkpoint, tokenizer, job.rules)  # It refuses wrong token ids.
    for fused in [True] if wants_fused else [False, True]:
        name = job.graphs_name(fused)
        with suppress(ModelError, OSError):
            bundle = Bundle.open(_in_cache(name))
            if cached_bytes(f"tested/{name}", partial(_key_if_sound, bundle)) == bundle.key.encode():
                return bundle
    return None


def _key_if_sound(bundle: Bundle) -> bytes:
    """Compares the int8 and fp32 graphs. Each has weights of its own, so damage to either sets them apart."""
    model = bundle.manifest
    ids = short_window(Tokenizer(bundle.tokenizer), model.start_token or 0, model.vocabulary, model.context)
    try:
        with show_elapsed("Testing the cached model that this run was begun with"):
            exact = log_probs_on_cpu(bundle.graph("fp32"))(as_batch([ids])).tolist()
            error = mean_error(log_probs_on_cpu(bundle.graph("int8")), [Probe(ids=ids, log_probs=exact)])
    except Exception:  # onnxruntime's errors share no narrower base.
        return b""
    return bundle.key.encode() if error < _MOST_INT8_ERROR else b""
