"""Chooses between an int8 bundle's two graphs: `fused`, of our own kernels, and `stock`, of onnxruntime's."""

import hashlib
import logging
import os
import timeit
from collections.abc import Callable

import numpy as np
import onnxruntime as ort

from ...errors import DeviceError, UsageError
from ...exporter import Bundle, ModelError
from ...exporter.cache import cached_bytes
from ...exporter.progress import show_elapsed
from ...kernels.bridge.session import runnable_target
from ...kernels.library import CompileError, kernel_fingerprint, machine_code
from ...kernels.targets import host_flags, stock_may_be_faster
from ..batches import Batch
from .cpu import FusedSession, Session, release_freed_memory

FUSED = "fused"
STOCK = "stock"

_TRIAL_TOKENS = 384  # This is about the length of a web page.
_TRIAL_RUNS = 3

log = logging.getLogger("fastppl")


def load_int8_bundle(load: Callable[..., Bundle], keyword: str | None) -> tuple[Bundle, str]:
    """Returns an int8 bundle, and which of its graphs to run.

    `load` is `load_bundle` with all its arguments but `wants_fused`. `keyword` is the option `int8_graph`.
    """
    requested = _requested_graph(keyword)
    if requested != STOCK:
        bundle = load(wants_fused=True)
        if _chosen_graph(bundle, must_be_fused=requested == FUSED) == FUSED:
            return bundle, FUSED
    return load(wants_fused=False), STOCK


def _requested_graph(keyword: str | None) -> str | None:
    """Returns the graph that a keyword, FASTPPL_INT8_GRAPH or this machine's limits settle, if they do."""
    graph = keyword or os.environ.get("FASTPPL_INT8_GRAPH") or None
    if graph not in (None, FUSED, STOCK):
        raise UsageError(f"There is no int8 graph {graph!r}; choose {FUSED} or {STOCK}.")
    if graph == STOCK or runnable_target():
        return graph
    if graph == FUSED:
        raise DeviceError(
            "This run needs the fused int8 graph, which this machine cannot run. That takes Linux, Numba, "
            "and a CPU with AVX2 or Arm's dot product. Use such a machine, or begin a new run with "
            "FASTPPL_INT8_GRAPH=stock."
        )
    return STOCK


def _chosen_graph(bundle: Bundle, must_be_fused: bool) -> str:
    """Returns the faster of the graphs that the bundle has, unless it must be the fused one."""
    if not bundle.has_fused_graph:
        if must_be_fused:
            raise ModelError(f"{bundle.folder} has no fused int8 graph. Export its model again.")
        return STOCK
    if not _kernels_compile(is_required=must_be_fused):
        return STOCK
    if must_be_fused or not stock_may_be_faster():
        return FUSED
    machine = sorted(host_flags()), ort.__version__, kernel_fingerprint()
    conditions = (bundle.manifest.fingerprint, *machine)
    name = f"faster-graph/{hashlib.sha256(repr(conditions).encode()).hexdigest()[:32]}"
    return cached_bytes(name, lambda: _faster_graph(bundle).encode()).decode()


def _kernels_compile(is_required: bool) -> bool:
    """Tells whether the kernels compile. A broken Numba costs only speed, unless they are required."""
    target = runnable_target()
    assert target is not None
    try:
        machine_code(target)
    except CompileError as error:
        if is_required:
            raise CompileError(f"{error} This run needs them. Install Numba again.") from None
        log.warning("%s The slower stock graph is used. Install Numba again to mend this.", error)
        return False
    return True


def _faster_graph(bundle: Bundle) -> str:
    seconds = {}
    with show_elapsed("Timing both int8 graphs on this CPU. This is done once"):
        for graph, session_type in {FUSED: FusedSession, STOCK: Session}.items():
            seconds[graph] = _time_window(session_type(bundle, "int8", threads=1), bundle)
            release_freed_memory()
    return min(seconds, key=seconds.__getitem__)


def _time_window(session: Session, bundle: Bundle) -> float:
    """Returns the fewest seconds that a window of arbitrary tokens takes."""
    model = bundle.manifest
    ids = np.arange(min(_TRIAL_TOKENS, model.context)) % model.vocabulary
    ids[0] = model.start_token or 0
    batch = Batch(ids[None], np.arange(len(ids)), ids)
    return min(timeit.repeat(lambda: session.run(batch), repeat=_TRIAL_RUNS, number=1))
