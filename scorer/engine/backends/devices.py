"""Which device a scorer takes, and what suits it."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ...errors import DeviceError, UsageError
from ...exporter import PRECISIONS, BundleManifest, ModelError
from . import providers

# Tokens in a batch, and bytes of text in a pool for each thread or card, for a model of up to _WEIGHTS.
# A pool has enough windows to find like lengths, and is some seconds of work.
_BATCH = {"cpu": 512, "cuda": 16384, "webgpu": 4096}
_POOL = {"cpu": 48 << 10, "cuda": 2 << 20, "webgpu": 256 << 10}
_WEIGHTS = 150_000_000
_MIN_POOL = 2 << 10

log = logging.getLogger("fastppl")


@dataclass(frozen=True)
class Device:
    kind: str = "cpu"
    cards: tuple[int, ...] = (0,)

    @classmethod
    def parse(cls, given: str, precision: str) -> Self:
        if not re.fullmatch(r"cpu|webgpu|cuda(:[0-9]{1,3}(, ?[0-9]{1,3})*)?", text := str(given).lower()):
            raise UsageError(
                f"--device is {given!r}; give auto, cpu, webgpu, cuda, or cards such as cuda:0,1."
            )
        kind, _, cards = text.partition(":")
        if precision not in PRECISIONS[kind]:
            raise UsageError(f"--device {kind} runs in {' or '.join(PRECISIONS[kind])}, not in {precision}.")
        return cls(kind, tuple(dict.fromkeys(map(int, (cards or "0").split(",")))))

    def __str__(self) -> str:
        return f"cuda:{','.join(map(str, self.cards))}" if self.kind == "cuda" else self.kind

    @property
    def is_gpu(self) -> bool:
        return self.kind != "cpu"

    def batch_tokens(self, model: BundleManifest) -> int:
        """A large model fills a GPU with fewer tokens, and leaves it less memory."""
        halved = self.is_gpu and model.matmul_weights > 4 * _WEIGHTS
        return _BATCH[self.kind] // (8 if model.whole_logits else 2 if halved else 1)

    def pool_bytes(self, model: BundleManifest, new_share: float) -> int:
        """`new_share` is that of a window's tokens that it scores."""
        least = 16 * self.batch_tokens(model) if self.is_gpu else _MIN_POOL
        return max(int(_POOL[self.kind] * min(_WEIGHTS / model.matmul_weights, 1) * new_share), least)


def first_working(
    wanted: str, precision: str, bundle: BundleManifest | None, take: Callable[[Device], None]
) -> Device:
    """The device that was named, or for `auto` the best on which `take` raises no DeviceError."""
    if not (kinds := [kind for kind in ("cuda", "webgpu", "cpu") if precision in PRECISIONS[kind]]):
        raise UsageError(f"--precision is {precision!r}; give fp32, int8 or fp16.")
    if str(wanted).lower() != "auto":
        take(device := Device.parse(wanted, precision))
        return device
    passed_over = False
    for device in (Device(kind) for kind in kinds if not bundle or kind in (bundle.device, "cpu")):
        if providers.seems_present(device.kind):
            try:
                take(device)
            except DeviceError as error:
                if not device.is_gpu:  # The CPU is the last resort.
                    raise
                log.warning("%s", error)
                passed_over = True
                continue
            if device.is_gpu or passed_over:
                log.info("--device auto chose %s.", device)
            return device
    if bundle and bundle.precision != precision:
        raise ModelError(f"The bundle has no {precision}. Export its model with that and a GPU's --device.")
    raise DeviceError(f"{precision} needs a GPU, and none that works was found. On a CPU, use fp32 or int8.")
