"""`Scorer`: a loaded model that turns texts into rows of scores."""

import logging
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..drift import Drift
from ..errors import DeviceError, InputError, UsageError
from ..exporter import (
    FIRST_RULES,
    FUSED_VERSION,
    RULES,
    Bundle,
    ModelError,
    TokenDecoder,
    Tokenizer,
    allowed_cpus,
    encodes_any_text,
    is_bundle,
    load_bundle,
    start_of_first_format,
)
from ..options import ScoringOptions, documents_options
from .backends.devices import Device, first_working
from .backends.gpu import try_out
from .backends.int8_graphs import FUSED, load_int8_bundle
from .backends.scheduler import Streams
from .batches import Batch, group, pack
from .columns import SCORES, as_documents
from .drift import sample
from .per_token import Details
from .pools import NOT_FINITE, Pool, split_into_pools
from .protocols import Protocol, protocol_named
from .tokenize import Encoder
from .windows import Indices, Windowing

_EARLY_ROWS_SECONDS = 0.5

log = logging.getLogger("fastppl")


@cache
def _warn_of_first_format(folder: Path) -> None:
    """Warns once for each bundle, however many scorers open it."""
    log.warning(
        "%s was exported by an earlier fastppl. It has no checksums, and it lacks any adapter, added token "
        "or tokenizer setting that its checkpoint kept in other files. Export the model again to be sure of "
        "its scores.",
        folder,
    )


@documents_options(ScoringOptions)
class Scorer:
    """A loaded model, which scores texts that are in memory. For files, see `score_corpus`.

    A scorer can be pickled. The pickle holds its arguments, and not the weights.

    Args:
        model: A Hub id, a checkpoint folder, a folder that optimum wrote, or a bundle.
    """

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        asked = ScoringOptions(**options)
        method = protocol_named(asked.protocol)
        self.rules = rules = RULES if asked.rules is None else asked.rules
        if rules not in range(FIRST_RULES, RULES + 1):
            raise UsageError(f"This fastppl has no scoring rules of version {rules}. Upgrade fastppl.")
        self.chose_start_token = asked.start_token == "auto"
        self.threads = asked.threads or allowed_cpus()
        self.from_bundle = is_bundle(Path(model))
        given = Bundle.open(Path(model)).manifest if self.from_bundle else None
        self.precision = asked.precision or (given.precision if given else "fp32")
        self._model = Path(model).resolve() if Path(model).is_dir() else os.fspath(model)
        self.int8_graph: str | None = None

        def take(device: Device) -> None:
            if device.is_gpu:
                try_out(device, self.precision)
            load = partial(
                load_bundle,
                model,
                revision=asked.revision,
                precision=self.precision,
                device=device.kind,
                window=asked.window,
                trust_remote_code=asked.trust_remote_code,
                rules=rules,
            )
            if self.precision == "int8":
                self.bundle, self.int8_graph = load_int8_bundle(load, asked.int8_graph)
            else:
                self.bundle = load()
            self.tokenizer = Tokenizer(self.bundle.tokenizer, method.matches_special)
            added = self.tokenizer.affixes()[0] if method.adds_special else []
            self.windowing = Windowing.for_model(
                self.bundle.manifest,
                method,
                asked.window,
                asked.stride,
                asked.start_token,
                added,
                self._own_start(method),
            )
            self._streams = Streams(
                self.bundle,
                self.precision,
                self.int8_graph == FUSED,
                device,
                self.threads,
                self.windowing.window,
                asked.signals,
            )
            if device.is_gpu:
                self.load()

        self.device = first_working(asked.device, self.precision, given, take)
        if self.precision == "int8":
            self._require_graphs_start()
        if self.bundle.is_first_format and rules != FIRST_RULES:
            _warn_of_first_format(self.bundle.folder)
        self.encodes_any_text = encodes_any_text(self.tokenizer)
        self._encoder = Encoder(self.tokenizer, self.windowing, self.bundle, not self.encodes_any_text)
        self._details = Details(
            TokenDecoder(self.bundle.tokenizer) if asked.per_token else None, asked.signals
        )
        self.schema = pa.schema([*SCORES, *self._details.schema])
        # These are the options with every choice made, so they give the same scorer again.
        self.options = replace(
            asked,
            revision=None if isinstance(self._model, Path) else self.bundle.manifest.revision,
            precision=self.precision,
            device=str(self.device),
            window=self.windowing.window,
            stride=self.windowing.stride,
            start_token=self.windowing.start_token,
            int8_graph=self.int8_graph,
            rules=rules,
        )

    def _own_start(self, protocol: Protocol) -> int | None:
        """Returns the start token that "auto" stands for."""
        if protocol.start == "once":
            return self.bundle.manifest.harness_token
        if self.bundle.is_first_format and self.rules != FIRST_RULES:
            return start_of_first_format(self.bundle, self.tokenizer.affixes()[0])
        return self.bundle.manifest.start_token

    def _require_graphs_start(self) -> None:
        """An int8 graph has its start token built in."""
        built_in = self.bundle.manifest.start_token
        chosen = self.windowing.start_token
        if self.windowing.protocol.start == "each" and chosen != built_in:
            if self.chose_start_token:
                raise ModelError(
                    f"{self.bundle.folder} was exported by an earlier fastppl, which built the start token "
                    f"{built_in} into its int8 graph. That marks a chat turn, and plain text begins with "
                    f"{chosen}. Export its model again, or use --precision fp32."
                )
            if self.rules == FIRST_RULES and self.from_bundle:
                raise ModelError(
                    f"This run begins each window with token {chosen}, and the int8 graph of "
                    f"{self.bundle.folder} with {built_in}. Name the model, or the bundle that began the run."
                )
        self.windowing.require_start(built_in)

    def __reduce__(self) -> tuple[Callable[[], "Scorer"], tuple[()]]:
        return partial(Scorer, self._model, **vars(self.options)), ()

    def with_options(self, **options: Any) -> "Scorer":
        """Returns a scorer like this one, but for these keywords."""
        return Scorer(self._model, **vars(self.options) | options)

    @property
    def settings(self) -> dict[str, Any]:
        """What a score means: the model, and how text is put to it."""
        manifest = self.bundle.manifest
        return {
            "model": manifest.source,
            "model_fingerprint": manifest.fingerprint,
            "tokenizer_fingerprint": manifest.tokenizer_fingerprint,
            "quantization": self._quantization,
            **self.options.settings(),
            "revision": manifest.revision,
        }

    @property
    def _quantization(self) -> int | str | None:
        """An exact score is the same from any graph; a reduced one belongs to the recipe that made it.

        A fastppl that lacks the fused graph sees from this setting that it cannot join a fused run.
        """
        version = self.bundle.manifest.graph_version
        if self.int8_graph == FUSED:
            return f"{version}-fused{FUSED_VERSION}"
        return None if self.precision == "fp32" else version

    @property
    def pool_bytes(self) -> int:
        """The text that keeps one thread or card busy for some seconds."""
        return self.device.pool_bytes(self.bundle.manifest, self.windowing.stride / self.windowing.window)

    def unload(self) -> None:
        """Frees the weights until they are needed again."""
        self._streams.close()

    def load(self) -> None:
        """Loads the weights now, for many texts. Otherwise the first call to `score` does."""
        self._streams.open(self.threads)

    def score(self, texts: Iterable[str | None], contexts: Iterable[str | None] | None = None) -> pa.Table:
        """One row of scores for each text of a sequence or column, in order; or one in all, by protocol.

        Each of `contexts` conditions its text, and is not scored.
        """
        return pa.concat_tables([self.schema.empty_table(), *self.stream(self.documents(texts, contexts))])

    def documents(
        self, texts: Iterable[str | None], contexts: Iterable[str | None] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """What `stream` takes for these texts."""
        rules = self.windowing.protocol
        if rules.unit == "document":
            return as_documents(texts, contexts)
        if contexts is not None:
            raise UsageError(f"--protocol {rules.name} takes no context.")
        rows = [row for batch in as_documents(texts) for row in batch.to_pylist()]
        if error := next(filter(None, (row["error"] for row in rows)), None):
            raise InputError(f"--protocol {rules.name} needs every row, and in one {error}.")
        return as_documents([rules.joined([row["text"] for row in rows])])

    def count_unknown(self, documents: pa.RecordBatch) -> int:
        """Returns how many of these documents hold text that the tokenizer cannot spell."""
        return int(self._encoder(pa.table(documents)).has_unknown.sum())

    def drift(self, texts: Iterable[str | None]) -> Drift:
        """Scores about 2,000 tokens from across `texts` in fp32 and then at this precision."""
        found = [text for batch in as_documents(texts) for text in batch["text"].to_pylist() if text]
        chosen = sample(found, self.tokenizer.encode)
        self.unload()
        # Each sampled text is a document, begun as this protocol begins its windows.
        options: dict[str, Any] = {"window": self.windowing.window, "start_token": self.windowing.first_input}
        options |= {"int8_graph": self.int8_graph, "rules": self.rules}
        if is_plain := self.windowing.protocol.name == "document":
            options["stride"] = self.windowing.stride

        def scored(precision: str, device: Device) -> pa.Table:
            options.update(precision=precision, device=str(replace(device, cards=device.cards[:1])))
            return Scorer(self.bundle.folder, threads=self.threads, **options).score(chosen)

        try:
            exact = scored("fp32", self.device)
        except DeviceError as error:  # fp16 is often chosen because fp32 does not fit.
            log.info("Scoring the sample in fp32 on the CPU. %s", error)
            exact = None
        if exact is None:  # By now the failed session is freed.
            exact = scored("fp32", Device())
        return Drift.between(exact, self.score(chosen) if is_plain else scored(self.precision, self.device))

    def stream(
        self,
        documents: Iterable[pa.RecordBatch],
        on_batch: Callable[[int, float], None] = lambda *_: None,
        ordered: bool = True,
    ) -> Generator[pa.Table, None, None]:
        """Replaces the columns `text` and `error` by the scores, in bounded memory.

        Unless they are `ordered`, rows come as soon as their documents are finished.
        `on_batch` hears of the tokens and the bytes of text just scored. It hears of none first,
        when the model has been loaded.
        """
        workers = len(self.device.cards) if self.device.is_gpu else self.threads
        pools: Iterator[Pool] = map(self._pool, split_into_pools(documents, self.pool_bytes * workers))
        if not (first := list(islice(pools, 2))):
            return
        batches = self.threads if len(first) > 1 else sum(len(pool.groups) for pool in first)
        pools = chain(iter(first), pools)
        del first
        self._streams.open(batches)
        on_batch(0, 0.0)

        def work() -> Iterator[tuple[tuple[Pool, Indices | None], Batch | None]]:
            for pool in pools:
                for chosen in pool.groups:
                    yield (pool, chosen), pool.batch(chosen)
                yield (pool, None), None

        given_at = time.monotonic()
        with closing(self._streams.run(work(), batches)) as results:
            for (pool, chosen), log_probs in results:
                if chosen is not None and log_probs is not None:
                    pool.record(chosen, log_probs)
                    on_batch(len(log_probs), len(log_probs) * pool.bytes_per_token)
                    if ordered or time.monotonic() - given_at < _EARLY_ROWS_SECONDS:
                        continue
                given_at = time.monotonic()
                if scores := pool.finished():
                    yield self._checked(scores)

    def group(self, lengths: Indices) -> list[Indices]:
        """Returns the indices of the windows in each batch, for windows of these lengths."""
        model = self.bundle.manifest
        budget = self.device.batch_tokens(model)
        if self.int8_graph == FUSED:
            return pack(lengths, budget, self.threads, model.long_from)
        return group(lengths, budget, model.long_from)

    def _pool(self, documents: pa.Table) -> Pool:
        return Pool(documents, self._encoder(documents), self.windowing, self.group, self._details)

    def _checked(self, scores: pa.Table) -> pa.Table:
        """Stops the run if no document got a number, and neither does the shortest of inputs."""
        if not scores["tokens"].to_numpy().any() and NOT_FINITE in scores["error"].to_pylist():
            zero = np.zeros(1, np.int64)
            probe = Batch(np.array([[self.windowing.start_token or 0]]), zero, zero)
            if not np.isfinite(self._streams.open(1)[0].run(probe)).all():
                raise ModelError(f"{self.bundle.manifest.source} gives NaN or infinity for every text.")
        return scores
