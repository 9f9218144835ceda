"""Which tokens the model sees together, and which of them are scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError
from ..exporter import BundleManifest
from ..options import ScoringOptions, StartToken
from .protocols import PROTOCOLS, Protocol

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Windows:
    """Ranges in a pool of documents laid end to end. Window i predicts tokens[start[i]:end[i]],
    and scores those from first_scored[i] on."""

    document: Indices
    start: Indices
    first_scored: Indices
    end: Indices


@dataclass(frozen=True)
class Windowing:
    window: int
    stride: int
    start_token: int | None
    protocol: Protocol = PROTOCOLS["document"]

    @classmethod
    def for_model(
        cls,
        model: BundleManifest,
        protocol: Protocol,
        window: int | None,
        stride: int | None,
        start: StartToken,
        added: Sequence[int],
        own_start: int | None,
    ) -> Self:
        """`added` is what the tokenizer by itself puts before a text, and `own_start` what "auto" means."""
        window = min(model.context, protocol.window or model.context) if window is None else window
        if window > model.context:
            raise UsageError(f"--window {window} is more than the model's {model.context} positions.")
        if model.checked_window and window > model.checked_window:
            raise UsageError(
                f"This graph was checked for windows of up to {model.checked_window}. Pass that as --window, "
                f"or score or export the model itself with --window {window}."
            )
        if stride not in (None, window) and not protocol.takes_stride:
            raise UsageError(f"--protocol {protocol.name} takes no --stride.")
        ScoringOptions(window=window, stride=stride)  # It refuses a stride beyond the default window too.
        token = _start_token(model, protocol, start, added, own_start)
        return cls(int(window), int(window if stride is None else stride), token, protocol)

    @property
    def first_input(self) -> int | None:
        """The token that every window begins with, if there is one."""
        return None if self.protocol.start == "once" else self.start_token

    def require_start(self, token: int | None) -> None:
        """For int8, whose graph has position 0 in fp32 for that token alone."""
        if self.first_input != token:
            option = "--start-token" if self.protocol.start == "each" else f"--protocol {self.protocol.name}"
            raise UsageError(
                f"int8 is accurate only if each window begins with the model's own start token, {token}. "
                f"Leave out {option}, or use --precision fp32."
            )

    def cut(self, lengths: Indices, contexts: Indices | None = None) -> Windows:
        """The windows of documents with these numbers of tokens, the first `contexts` of them unscored."""
        rules, size, lead = self.protocol, self.window, int(self.protocol.start == "once")
        counts = np.where(lengths > lead, 1 + -(-np.maximum(lengths - lead - size, 0) // self.stride), 0)
        counts = lengths // size if rules.drops_remainder else counts
        document = np.repeat(np.arange(len(lengths)), counts)
        number = np.arange(len(document)) - np.repeat(np.cumsum(counts) - counts, counts)
        begin = lead + number * self.stride
        end = np.minimum(begin + size, lengths[document])
        start = np.maximum(end - size, lead) if rules.reaches_back else begin + rules.holds_position_0
        if self.first_input is None:
            start = np.maximum(start, 1)  # Nothing comes before a document's first token to predict it from.
        first_new = np.where(number > 0, begin - self.stride + size, 0)
        first_scored = np.maximum(start + int(rules.unscored_share * size), first_new)
        if contexts is not None:
            first_scored = np.maximum(first_scored, contexts[document])
        offset = (np.cumsum(lengths) - lengths)[document]
        scores = first_scored < end
        return Windows(document[scores], *((each + offset)[scores] for each in (start, first_scored, end)))


def _start_token(
    model: BundleManifest, protocol: Protocol, wanted: StartToken, added: Sequence[int], own: int | None
) -> int | None:
    wanted = None if wanted == "none" else wanted
    if protocol.start not in ("each", "once"):
        token = added[0] if added and protocol.start != "none" else None
        if wanted not in ("auto", token):
            raise UsageError(f"--protocol {protocol.name} takes no --start-token.")
        return token
    if wanted == "auto":
        if own is None:
            raise UsageError(
                "The model names no BOS or EOS token, or only an ordinary word piece or an id that it lacks. "
                "Pass --start-token ID with the token that began its documents in training, or none."
            )
        return own
    if wanted is None and protocol.start == "each":
        return None
    if isinstance(wanted, int | np.integer) and 0 <= wanted < model.vocabulary:
        return int(wanted)
    alternative = ", or none" if protocol.start == "each" else ""
    raise UsageError(f"--start-token is {wanted!r}; give an id below {model.vocabulary}{alternative}.")
