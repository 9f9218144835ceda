"""`Scorer`: a loaded model that turns texts into rows of scores."""

import logging
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..conversations import Conversation, ConversationError, has_conversations, python_texts
from ..drift import Drift, sample_texts
from ..errors import DeviceError, InputError, UsageError
from ..exporter import ModelError
from ..exporter.bundle import FUSED_VERSION, PRECISIONS, is_bundle
from ..exporter.tokenizer.codec import TokenIds
from ..exporter.tokenizer.unknown_text import encodes_any_text
from ..kernels.bridge.session import runnable_target
from ..options import ScoringOptions, documents_options
from ..wording import OWN_GRAPH
from .backends.devices import Device
from .backends.int8_graphs import FUSED
from .batches import Batch, group_by_length, pack_end_to_end
from .chat.model import ChatModel
from .columns import IFD_SCHEMA, SCORES_SCHEMA, WINDOWS_SCHEMA, TokenColumns, as_documents
from .loading import anchored, open_model
from .pools import NOT_FINITE, Pool, split_into_pools
from .progress import TextsBar
from .tokenize import Encoder
from .windows import Indices

Texts = Iterable[str | None]
# These are texts or conversations.
Documents = Iterable[str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | None]

_EARLY_ROWS_SECONDS = 0.5  # Rows that need not be in order leave an unfinished pool this often.

# These are round figures for int8's speed over fp32's: the fused graph's with AVX-512 VNNI, and the stock's.
_BEST_SPEEDUP = 3.5
_USUAL_SPEEDUP = 2.0

log = logging.getLogger("fastppl")


@documents_options(ScoringOptions)
class Scorer:
    """A loaded model, which scores texts that are in memory. For files, see `score_corpus`.

        scorer = Scorer("openai-community/gpt2", window=512)
        scorer.score(["one text", "another"])["perplexity"]

    `options` is the `ScoringOptions` with every choice made, such as the device and the window. `schema` has
    the columns of the scores. A scorer can be pickled; the pickle holds its arguments, and not the weights.

    Args:
        model: A Hub id, the folder of a checkpoint or a PEFT adapter, an ONNX model, or a bundle.
    """

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        asked = ScoringOptions(**options)
        opened = open_model(model, asked)
        self.options = opened.options
        self.device = opened.device
        self.bundle = opened.bundle
        self.tokenizer = opened.tokenizer
        self.windowing = opened.windowing
        self.precision = self.bundle.manifest.own_precision or opened.scheduler.precision
        self.can_drift = opened.scheduler.precision != "fp32"  # A user's own graph has no fp32 to drift from.
        self.threads = opened.scheduler.threads
        self.int8_graph = self.options.int8_graph
        self.chose_start_token = asked.start_token == "auto"
        self.encodes_any_text = encodes_any_text(self.tokenizer)
        self._scheduler = opened.scheduler
        self._model = anchored(model)
        self._chat_template = opened.chat_template
        self._chat = ChatModel(self.bundle, opened.chat_template, self.options)
        self._encoder = Encoder(
            self.tokenizer, self.windowing, self.bundle, self.encodes_any_text, self._chat
        )
        self._token_columns = TokenColumns(self.bundle.tokenizer, self.options)
        windows = WINDOWS_SCHEMA if self.windowing.protocol.unit != "document" else ()
        ifd = IFD_SCHEMA if self.options.ifd else ()
        self.schema = pa.schema([*SCORES_SCHEMA, *ifd, *windows, *self._token_columns.schema])

    def score(self, texts: Documents, contexts: Texts | None = None, *, progress: bool = False) -> pa.Table:
        """Scores each text or conversation, in bounded memory.

        Args:
            texts: Any sequence or column of strings, such as a list, a pandas Series or an Arrow array.
                In place of a string, a conversation is a list of turns with `role` and `content`, or a dict
                with such `messages` and their `tools`.
            contexts: For each text, a string that the model reads first and that is not scored, or None.
            progress: Show a bar on stderr, with the texts that are done and the time left.

        Returns:
            A pyarrow Table with a row for each text, in order. Its columns are `status` (ok, empty or error),
            `error`, `tokens`, `bytes`, `chars`, `words`, `nll` (in nats), `cross_entropy`, `perplexity` and
            `bits_per_byte`, and those that `ifd`, `per_token` and `signals` add. A protocol that joins all
            texts into one gives one row, with the lists `window_tokens` and `window_nll`.
        """
        documents = self.documents(texts, contexts)
        with closing(TextsBar(texts, is_shown=progress)) as bar:
            tables = list(self.stream(map(bar.count_documents, documents), bar.count_batch))
            bar.finish()
        return pa.concat_tables([self.schema.empty_table(), *tables])

    def drift(self, texts: Documents) -> Drift:
        """Measures how far this scorer's precision moves the scores, against fp32.

        Args:
            texts: Strings or conversations, as for `score`. About 2,000 tokens are sampled from across them.

        Returns:
            A `Drift`, with the `signed` and the `mean_absolute` change in cross-entropy, where 0.01 is 1%.
        """
        if self.bundle.manifest.own_precision:
            raise UsageError("This is a graph of your own. Score its original too, and compare the two runs.")
        valid_texts = [text for batch in as_documents(texts) for text in python_texts(batch) if text]
        sample = sample_texts(valid_texts, partial(self.token_ids, scored_only=True))
        self.unload()
        exact = None
        try:
            exact = self._as_document_scorer("fp32", self.device).score(sample)
        except DeviceError as error:  # fp16 is often chosen because fp32 does not fit.
            log.info("Scoring the sample in fp32 on the CPU. %s", error)
        if exact is None:  # Outside the `except` block, the failed session has been freed.
            exact = self._as_document_scorer("fp32", Device("cpu")).score(sample)
        is_document_protocol = self.options.protocol == "document"
        reduced = self if is_document_protocol else self._as_document_scorer(self.precision, self.device)
        return Drift.between(exact, reduced.score(sample))

    def stream(
        self,
        documents: Iterable[pa.RecordBatch],
        on_batch: Callable[[int, float], None] = lambda *_: None,
        ordered: bool = True,
    ) -> Generator[pa.Table, None, None]:
        """Yields tables of scores as the work goes on, in bounded memory.

        Args:
            documents: Record batches with the columns `text` and `error`, and perhaps `context`, as the
                method `documents` makes them. Any other columns are passed through, before the scores.
            on_batch: A function that is called with the tokens and the bytes of text of each scored batch.
                It is first called with zeros, once the weights are loaded.
            ordered: Keep the rows in order. Otherwise a row comes as soon as its document is finished.
        """
        workers = len(self.device.cards) if self.device.is_gpu else self.threads
        pools: Iterator[Pool] = map(self._make_pool, split_into_pools(documents, self.pool_bytes * workers))
        first_pools = list(islice(pools, 2))
        if not first_pools:
            return
        # A lone pool may have too few batches to give each thread one.
        expected_batches = self.threads if len(first_pools) > 1 else len(first_pools[0].groups)
        pools = chain(iter(first_pools), pools)
        del first_pools  # They are freed once they are scored.
        self._scheduler.open(expected_batches)
        on_batch(0, 0.0)

        work = chain.from_iterable(map(Pool.tagged_batches, pools))
        last_rows_time = time.monotonic()
        with closing(self._scheduler.run(work, expected_batches)) as results:
            for (pool, group), log_probs in results:
                if group is not None and log_probs is not None:
                    on_batch(*pool.record(group, log_probs))
                    if ordered or time.monotonic() - last_rows_time < _EARLY_ROWS_SECONDS:
                        continue
                last_rows_time = time.monotonic()
                scores = pool.take_finished()
                if scores:
                    self._refuse_broken_model(scores)
                    yield scores

    def documents(self, texts: Documents, contexts: Texts | None = None) -> Iterator[pa.RecordBatch]:
        """Returns `texts` and `contexts`, which are as for `score`, in the form that `stream` takes."""
        protocol = self.windowing.protocol
        if protocol.unit == "document":
            return self._checked(as_documents(texts, contexts))
        if contexts is not None:
            raise UsageError(f"--protocol {protocol.name} takes no context.")
        rows = [row for batch in self._checked(as_documents(texts)) for row in batch.to_pylist()]
        for row in rows:
            if row["error"]:
                raise InputError(f"--protocol {protocol.name} needs every row, and in one {row['error']}.")
        return as_documents([protocol.join_texts([row["text"] for row in rows])])

    def check_conversations(self) -> None:
        """Raises UsageError if this scorer can score no conversation, as without a chat template."""
        if self._chat.obstacle:
            raise UsageError(f"The conversations cannot be scored: {self._chat.obstacle}.")

    def token_ids(self, text: str, scored_only: bool = False) -> TokenIds:
        """Returns the ids of a text or a `Conversation`, and none for a conversation that fails."""
        if not isinstance(text, Conversation):
            return self.tokenizer.encode(text)
        try:
            ids, spans, _ = self._chat.encode(text)
        except ConversationError:
            return np.empty(0, np.int32)
        return np.concatenate([ids[:0], *(ids[start:end] for start, end in spans)]) if scored_only else ids

    @property
    def settings(self) -> dict[str, Any]:
        """All that a score depends on, as a run records it: the model, its fingerprints and the options."""
        manifest = self.bundle.manifest
        # An exact score is the same from any graph; a reduced one belongs to the recipe that made it.
        quantization: int | str | None = manifest.graph_version if self.can_drift else None
        if manifest.own_precision:
            quantization = OWN_GRAPH
        if self.int8_graph == FUSED:  # A fastppl that lacks this graph then sees that it cannot join the run.
            quantization = f"{quantization}-fused{FUSED_VERSION}"
        return {
            "model": manifest.source,
            "model_fingerprint": manifest.fingerprint,
            "tokenizer_fingerprint": manifest.tokenizer_fingerprint,
            "quantization": quantization,
            **self.options.settings(),
            "precision": self.precision,
            "revision": manifest.revision,
            "chat_template": self._chat_template.fingerprint if self._chat_template else None,
        }

    def load(self) -> None:
        """Loads the weights now, for many texts. Otherwise the first call to `score` does."""
        self._scheduler.open(self.threads)

    def expect_little_text(self) -> None:
        """Has the weights load sooner, at some cost in speed. A score may then differ in its last bit."""
        self._scheduler.is_brief = True

    def unload(self) -> None:
        """Frees the weights until they are needed again."""
        self._scheduler.close()

    def with_options(self, **options: Any) -> "Scorer":
        """Returns a new scorer of the same model. `options` are keywords of `Scorer` that are to differ."""
        return Scorer(self._model, **vars(self.options) | options)

    def __reduce__(self) -> tuple[Callable[[], "Scorer"], tuple[()]]:
        return partial(Scorer, self._model, **vars(self.options)), ()

    def count_unknown(self, documents: pa.RecordBatch) -> int:
        """Returns how many of `documents`, a batch as for `stream`, hold text that has no token."""
        return int(self._encoder.encode(pa.table(documents)).has_unknown.sum())

    @property
    def pool_bytes(self) -> int:
        """The bytes of text that keep one thread or GPU busy for some seconds."""
        return self.device.pool_bytes(self.bundle.manifest, self.windowing.stride / self.windowing.window)

    def group_windows(self, lengths: Indices) -> list[Indices]:
        """Returns the indices of the windows in each batch, for windows of these `lengths` in tokens."""
        model = self.bundle.manifest
        budget = self.device.batch_tokens(model)
        if self.int8_graph == FUSED:
            return pack_end_to_end(lengths, budget, self.threads, model.long_from)
        return group_by_length(lengths, budget, model.long_from)

    def _as_document_scorer(self, precision: str, device: Device) -> "Scorer":
        """Returns a scorer that takes each text as a document, and begins its windows as this one does."""
        return Scorer(
            self.bundle.folder,
            precision=precision,
            device=str(Device(device.kind, device.cards[:1])),
            threads=self.threads,
            window=self.windowing.window,
            stride=self.windowing.stride if self.options.protocol == "document" else None,
            start_token=self.windowing.first_input,
            turns=self.options.turns,
            chat_template=self.options.chat_template,
            chat_date=self.options.chat_date,
            int8_graph=self.int8_graph,
            rules=self.options.rules,
        )

    def _checked(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yields a caller's documents, and raises UsageError if the options do not fit them."""
        needs_prompt = self.options.ifd
        for documents in batches:
            if has_conversations(documents):
                self.check_conversations()
            if has_conversations(documents) or "context" in documents.column_names:
                needs_prompt = False
            if needs_prompt and documents["text"].null_count < len(documents):
                raise UsageError(
                    "`ifd` sets a response against its prompt. Pass `contexts`, or conversations."
                )
            yield documents

    def _make_pool(self, documents: pa.Table) -> Pool:
        encoded = self._encoder.encode(documents)
        return Pool(
            documents, encoded, self.windowing, self.group_windows, self._token_columns, self.options.ifd
        )

    def _refuse_broken_model(self, scores: pa.Table) -> None:
        """Raises ModelError if no document got a number, and neither does the shortest of inputs."""
        if not scores["tokens"].to_numpy().any() and NOT_FINITE in scores["error"].to_pylist():
            session, _ = self._scheduler.open(1)
            if not np.isfinite(session.run(Batch.of_one_token(self.windowing.start_token or 0))).all():
                raise ModelError(f"{self.bundle.manifest.source} gives NaN or infinity for every text.")


def possible_precisions(scorer: Scorer) -> list[str]:
    """Returns the precisions that the scorer's model, its device and its start token allow."""
    manifest = scorer.bundle.manifest
    if manifest.route != "native" or (is_bundle(Path(scorer._model)) and manifest.precision == "fp32"):
        return ["fp32"]
    has_own_start = manifest.start_token is not None and manifest.start_token == scorer.windowing.first_input
    return list(PRECISIONS[scorer.device.kind]) if has_own_start or scorer.device.is_gpu else ["fp32"]


def int8_speedup(scorer: Scorer) -> float | None:
    """Returns roughly how many times faster int8 would be, if this is an fp32 scorer that could use it."""
    if scorer.precision != "fp32" or "int8" not in possible_precisions(scorer):
        return None
    target = runnable_target()
    return _BEST_SPEEDUP if target and target.name == "avx512-vnni" else _USUAL_SPEEDUP
