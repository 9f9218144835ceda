"""Opens a model, and makes each choice that the options leave open: device, graph, window and start token."""

import logging
import os
from dataclasses import replace
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import DeviceError, UsageError
from ..exporter import Bundle, ModelError, load_bundle
from ..exporter.api import is_onnx_model
from ..exporter.bundle import FIRST_RULES, RULES, BundleManifest, is_bundle
from ..exporter.errors import UnsupportedDeviceError
from ..exporter.tokenizer.chat_template import ChatTemplate, read_source
from ..exporter.tokenizer.codec import Tokenizer
from ..exporter.tokenizer.start_token import start_of_first_format
from ..options import ScoringOptions
from .backends.devices import Device, open_on_best_device
from .backends.gpu import check_device
from .backends.int8_graphs import load_int8_bundle
from .backends.scheduler import Scheduler
from .protocols import PROTOCOLS, Protocol
from .windows import Windowing

log = logging.getLogger("fastppl")


class OpenModel(NamedTuple):
    """A model that is ready to score. Its `options` have every choice made, and so open the same again."""

    options: ScoringOptions
    device: Device
    bundle: Bundle
    tokenizer: Tokenizer
    chat_template: ChatTemplate | None  # A bundle of an earlier fastppl lacks what any template needs.
    windowing: Windowing
    scheduler: Scheduler


def open_model(model: str | os.PathLike[str], asked: ScoringOptions) -> OpenModel:
    """Opens a model on the device that was asked for, or on the best that works. It may export it first."""
    rules = RULES if asked.rules is None else asked.rules
    if rules not in range(FIRST_RULES, RULES + 1):
        raise UsageError(f"This fastppl has no scoring rules of version {rules}. Upgrade fastppl.")
    named_bundle = Bundle.open(Path(model)).manifest if is_bundle(Path(model)) else None
    default_precision = named_bundle.precision if named_bundle else "fp32"
    # A user's own graph opens as it is, and only then shows whether it has the precision that was asked for.
    is_own_graph = named_bundle.route == "onnx" if named_bundle else is_onnx_model(model)
    precision = asked.precision if asked.precision and not is_own_graph else default_precision
    settled = replace(asked, precision=precision, rules=rules, chat_template=read_source(asked.chat_template))
    open_on = partial(_open_on_device, model, settled)
    opened = open_on_best_device(asked.device, precision, named_bundle, open_on)
    own_precision = opened.bundle.manifest.own_precision
    graph_precision = own_precision or precision
    if asked.precision not in (None, graph_precision):
        raise UsageError(
            f"{model} is a graph in {graph_precision}, and runs as it is. Leave out --precision."
        )
    if own_precision:
        opened = opened._replace(options=replace(opened.options, precision=None))
    if precision == "int8":
        _check_int8_start(
            opened, is_automatic=asked.start_token == "auto", is_users_bundle=bool(named_bundle)
        )
    if opened.bundle.is_first_format and rules != FIRST_RULES:
        _warn_of_first_format(opened.bundle.folder)
    return opened


def anchored(model: str | os.PathLike[str]) -> str:
    """Returns a name that means the same model from any working folder: a Hub id, or an absolute path."""
    path = Path(model)
    if path.is_file():  # In the Hub's cache it is a link, whose target has no config beside it.
        return os.fspath(path.parent.resolve() / path.name)
    return os.fspath(path.resolve() if path.is_dir() else model)


def _open_on_device(model: str | os.PathLike[str], asked: ScoringOptions, device: Device) -> OpenModel:
    assert asked.precision and asked.rules
    if device.is_gpu:
        check_device(device, asked.precision)
    load = partial(
        load_bundle,
        model,
        revision=asked.revision,
        tokenizer=asked.tokenizer,
        chat_template=asked.chat_template,
        precision=asked.precision,
        device=device.kind,
        window=asked.window,
        trust_remote_code=asked.trust_remote_code,
        rules=asked.rules,
    )
    try:
        is_int8 = asked.precision == "int8"
        bundle, graph = load_int8_bundle(load, asked.int8_graph) if is_int8 else (load(), None)
    except UnsupportedDeviceError as error:
        raise DeviceError(str(error)) from None
    protocol = PROTOCOLS[asked.protocol]
    tokenizer = Tokenizer(bundle.tokenizer, protocol.matches_special)
    window = _choose_window(bundle.manifest, protocol, asked)
    start_token = _choose_start_token(bundle, tokenizer, protocol, asked)
    windowing = Windowing(window, asked.stride or window, start_token, protocol)
    template = None
    if bundle.chat_template_file:
        template = ChatTemplate.read(bundle.chat_template_file).with_source(asked.chat_template)
    today = date.today().isoformat() if template and template.mentions("strftime_now") else None
    options = replace(  # Like any options, these refuse a stride that is longer than the window.
        asked,
        revision=None if Path(model).exists() else bundle.manifest.revision,
        tokenizer=asked.tokenizer and anchored(asked.tokenizer),
        device=str(device),
        window=window,
        stride=windowing.stride,
        start_token=start_token,
        int8_graph=graph,
        chat_date=asked.chat_date or today,
    )
    scheduler = Scheduler(bundle, device, options)
    if device.is_gpu:  # Only loading the weights shows whether the GPU can run this model.
        scheduler.open(scheduler.threads)
    return OpenModel(options, device, bundle, tokenizer, template, windowing, scheduler)


def _choose_window(model: BundleManifest, protocol: Protocol, asked: ScoringOptions) -> int:
    window = asked.window or min(model.context, protocol.window or model.context)
    if window > model.context:
        raise UsageError(f"--window {window} is more than the model's {model.context} positions.")
    if model.checked_window and window > model.checked_window:
        raise UsageError(
            f"This graph was checked for windows of up to {model.checked_window}. Pass that as --window, "
            f"or score or export the model itself with --window {window}."
        )
    if asked.stride not in (None, window) and not protocol.takes_stride:
        raise UsageError(f"--protocol {protocol.name} takes no --stride.")
    return int(window)


def _choose_start_token(
    bundle: Bundle, tokenizer: Tokenizer, protocol: Protocol, asked: ScoringOptions
) -> int | None:
    model = bundle.manifest
    wanted = None if asked.start_token == "none" else asked.start_token
    if protocol.start in ("never", "if added"):
        added = tokenizer.affixes()[0] if protocol.start == "if added" else []
        token = added[0] if added else None
        if wanted not in ("auto", token):
            raise UsageError(f"--protocol {protocol.name} takes no --start-token.")
        return token
    if wanted == "auto":
        token = model.start_token
        if protocol.start == "once":
            token = model.harness_token
        elif bundle.is_first_format and asked.rules != FIRST_RULES:
            token = start_of_first_format(bundle, tokenizer.affixes()[0])
        if token is None:
            raise UsageError(
                "The model names no BOS or EOS token, or only an ordinary word piece or an id that it lacks. "
                "Pass --start-token ID with the token that began its documents in training, or none."
            )
        return token
    if wanted is None and protocol.start == "every window":
        return None
    if isinstance(wanted, int | np.integer) and 0 <= wanted < model.vocabulary:
        return int(wanted)
    alternative = ", or none" if protocol.start == "every window" else ""
    raise UsageError(f"--start-token is {wanted!r}; give an id below {model.vocabulary}{alternative}.")


def _check_int8_start(opened: OpenModel, *, is_automatic: bool, is_users_bundle: bool) -> None:
    """Refuses any start token but the one that the int8 graph has built in, with its position in fp32."""
    built_in = opened.bundle.manifest.start_token
    chosen = opened.windowing.first_input
    if chosen == built_in:
        return
    option = f"--protocol {opened.options.protocol}"
    if opened.windowing.protocol.start == "every window":
        option = "--start-token"
        if is_automatic:
            raise ModelError(
                f"{opened.bundle.folder} was exported by an earlier fastppl, which built the start token "
                f"{built_in} into its int8 graph. That marks a chat turn, and plain text begins with "
                f"{chosen}. Export its model again, or use --precision fp32."
            )
        if opened.options.rules == FIRST_RULES and is_users_bundle:
            raise ModelError(
                f"This run begins each window with token {chosen}, and the int8 graph of "
                f"{opened.bundle.folder} with {built_in}. Name the model, or the bundle that began the run."
            )
    raise UsageError(
        f"int8 is accurate only if each window begins with the model's own start token, {built_in}. "
        f"Leave out {option}, or use --precision fp32."
    )


@cache
def _warn_of_first_format(folder: Path) -> None:
    """Warns once for each bundle, however many scorers open it."""
    log.warning(
        "%s was exported by an earlier fastppl. It has no checksums, and it lacks any adapter, added token "
        "or tokenizer setting that its checkpoint kept in other files. Export the model again to be sure of "
        "its scores.",
        folder,
    )
