"""Which device a scorer takes, and the sizes of batches and pools that suit it."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from ...errors import DeviceError, UsageError
from ...exporter import ModelError
from ...exporter.bundle import PRECISIONS, BundleManifest
from . import providers

Opened = TypeVar("Opened")

# These are the tokens in a batch, and the bytes of text in a pool for each thread or GPU, for a model of up
# to _SMALL_MODEL_WEIGHTS. A pool has enough windows to find like lengths, and is some seconds of work.
_BATCH_TOKENS = {"cpu": 512, "cuda": 16384, "webgpu": 4096}
_POOL_BYTES = {"cpu": 48 << 10, "cuda": 2 << 20, "webgpu": 256 << 10}
_SMALL_MODEL_WEIGHTS = 150_000_000
_MIN_POOL_BYTES = 2 << 10

log = logging.getLogger("fastppl")


@dataclass(frozen=True)
class Device:
    """The CPU, a WebGPU adapter, or one or more CUDA cards by their numbers."""

    kind: str
    cards: tuple[int, ...] = (0,)

    @classmethod
    def parse(cls, name: str, precision: str) -> Self:
        """Returns the device of a name such as cuda:0,1. Raises UsageError if it lacks the precision."""
        lowered = str(name).lower()
        if not re.fullmatch(r"cpu|webgpu|cuda(:[0-9]{1,3}(, ?[0-9]{1,3})*)?", lowered):
            raise UsageError(
                f"--device is {name!r}; give auto, cpu, webgpu, cuda, or cards such as cuda:0,1."
            )
        kind, _, cards = lowered.partition(":")
        if precision not in PRECISIONS[kind]:
            raise UsageError(f"--device {kind} runs in {' or '.join(PRECISIONS[kind])}, not in {precision}.")
        return cls(kind, tuple(dict.fromkeys(map(int, (cards or "0").split(",")))))

    def __str__(self) -> str:
        return f"cuda:{','.join(map(str, self.cards))}" if self.kind == "cuda" else self.kind

    @property
    def is_gpu(self) -> bool:
        """Whether this is anything but the CPU."""
        return self.kind != "cpu"

    def batch_tokens(self, model: BundleManifest) -> int:
        """Returns the most tokens that a batch of several windows may hold."""
        if model.own_precision:  # Such a graph may scale by the batch, so each window goes alone.
            return 1
        if model.whole_logits:
            return _BATCH_TOKENS[self.kind] // 8
        if self.is_gpu and model.matmul_weights > 4 * _SMALL_MODEL_WEIGHTS:
            # A large model fills a GPU sooner, and leaves it less memory.
            return _BATCH_TOKENS[self.kind] // 2
        return _BATCH_TOKENS[self.kind]

    def pool_bytes(self, model: BundleManifest, scored_share: float) -> int:
        """Returns the bytes of text in a pool, if each window scores this share of its tokens."""
        least = 16 * self.batch_tokens(model) if self.is_gpu else _MIN_POOL_BYTES
        relative_speed = min(_SMALL_MODEL_WEIGHTS / model.matmul_weights, 1)
        return max(int(_POOL_BYTES[self.kind] * relative_speed * scored_share), least)


def open_on_best_device(
    name: str, precision: str, bundle: BundleManifest | None, open_on: Callable[[Device], Opened]
) -> Opened:
    """Returns `open_on` of the named device, or for auto of the best on which it raises no DeviceError."""
    if str(name).lower() != "auto":
        return open_on(Device.parse(name, precision))
    kinds = [kind for kind in ("cuda", "webgpu", "cpu") if precision in PRECISIONS[kind]]
    if bundle:
        kinds = [kind for kind in kinds if kind in (bundle.device, "cpu")]
    has_failed = False
    for device in map(Device, filter(providers.seems_present, kinds)):
        try:
            opened = open_on(device)
        except DeviceError as error:
            if not device.is_gpu:  # The CPU is the last resort.
                raise
            log.warning("%s", error)
            has_failed = True
            continue
        if device.is_gpu or has_failed:
            log.info("--device auto chose %s.", device)
        return opened
    if bundle and bundle.precision != precision:
        raise ModelError(f"The bundle has no {precision}. Export its model with that and a GPU's --device.")
    raise DeviceError(f"{precision} needs a GPU, and none that works was found. On a CPU, use fp32 or int8.")
