"""The options of a `Scorer`: which model runs, where, and how text is put to it."""

import os
from dataclasses import dataclass
from datetime import date
from typing import Literal

from ..errors import UsageError
from .declaration import Option, Options


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(Options):
    """The keywords of `Scorer`."""

    precision: str | None = Option(
        None,
        "Run the model in this precision. fp32 is exact, int8 is the fastest on a CPU, and fp16 needs a GPU. "
        "The default is fp32, or the precision that a bundle was exported at.",
        choices=("fp32", "int8", "fp16"),
    ).as_field()
    device: str = Option(
        "auto",
        "Run the model on cpu, webgpu, cuda, or numbered cards such as cuda:0,1. auto takes a GPU if one "
        "works, and otherwise the CPU.",
        metavar="DEVICE",
        may_change_on_resume=True,
    ).as_field()
    threads: int | None = Option(
        None,
        "Use this many CPU threads. The default is every CPU that the process may use.",
        is_count=True,
        stored=False,
    ).as_field()
    revision: str | None = Option(
        None,
        "Take a Hub model from this branch, tag or commit.",
        metavar="REVISION",
        may_change_on_resume=True,  # The model's fingerprint is compared instead.
        in_compare="ignore",
    ).as_field()
    tokenizer: str | None = Option(
        None,
        "Take the tokenizer from this folder or Hub model, for a checkpoint that was saved without its own.",
        metavar="MODEL",
        may_change_on_resume=True,  # The tokenizer's fingerprint is compared instead.
        in_compare="ignore",
    ).as_field()
    trust_remote_code: bool = Option(
        False, "Allow the Python code that comes with a model to run while it is exported.", stored=False
    ).as_field()
    protocol: str = Option(
        "document",
        "Choose which tokens are scored. document scores every token of each document. The others reproduce "
        "the figures of lm-eval, the transformers guide (hf), the GPTQ paper and llama.cpp.",
        choices=("document", "lm-eval", "hf", "gptq", "llama.cpp"),
    ).as_field()
    window: int | None = Option(
        None,
        "Show the model at most this many tokens at once. Under the document protocol, the default is the "
        "model's limit or 2048, whichever is less.",
        is_count=True,
    ).as_field()
    stride: int | None = Option(
        None,
        "Move this many tokens from one window to the next. The default is a whole window. A smaller stride "
        "gives each token more context, and takes longer.",
        is_count=True,
    ).as_field()
    start_token: int | Literal["auto", "none"] | None = Option(
        "auto",
        "Begin each window with the token of this id. auto takes what the tokenizer puts before a text, or "
        "else the model's BOS or end-of-text token. none leaves each document's first token unscored.",
        parse=lambda value: int(value) if value.isdecimal() else value.lower(),
        metavar="ID|auto|none",
    ).as_field()
    turns: str = Option(
        "assistant",
        "In a conversation, score every turn of the assistant, only its last one, or all tokens after the "
        "first.",
        choices=("assistant", "last", "all"),
    ).as_field()
    chat_template: str | None = Option(
        None,
        "Render conversations with the Jinja template in this file, in place of the model's own.",
        metavar="FILE",
    ).as_field()
    ifd: bool = Option(
        False,
        "With a context or a conversation, add the columns nll_alone, of the same tokens without their "
        "prompt, and ifd, the instruction-following difficulty: their perplexity with the prompt over that "
        "without.",
        in_compare="ignore",
    ).as_field()
    per_token: bool = Option(
        False,
        "Also give the id, the text and the log-probability of every scored token. For files, these go into "
        "the output's rows, so there must be an output.",
        in_compare="ignore",
    ).as_field()
    signals: bool = Option(
        False,
        "Add the columns min_k, min_k_pp, entropy and zlib_ratio, which hint at memorized text.",
        in_compare="ignore",
    ).as_field()
    int8_graph: str | None = Option(
        None,
        "Run int8 on fastppl's own kernels (fused) or on onnxruntime's operators (stock). The default is "
        "whichever is faster on this machine.",
        python_only=True,
        in_compare="ignore",
    ).as_field()
    chat_date: str | None = Option(
        None,
        "The date, as YYYY-MM-DD, for a chat template that prints one. The default is today, or the day on "
        "which the run began.",
        python_only=True,
        may_change_on_resume=True,  # It is set only if the run lacks one.
    ).as_field()
    rules: int | None = Option(
        None,
        "The version of the scoring rules. The default is the latest; fastppl passes an earlier one to "
        "resume a run that was begun under it.",
        python_only=True,
        former=1,
    ).as_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "tokenizer", "chat_template":
            if getattr(self, name) is not None:
                self._normalize(name, os.fspath(getattr(self, name)))
        self._check_conversation_options()
        if self.window and self.stride and self.stride > self.window:
            raise UsageError(
                f"--stride {self.stride} is more than the window of {self.window}, and would skip tokens."
            )
        if isinstance(self.start_token, str) and self.start_token not in ("auto", "none"):
            raise UsageError(f"--start-token is {self.start_token!r}; give a token's id, or none.")

    def _check_conversation_options(self) -> None:
        given = {
            "--turns": self.turns != "assistant",
            "--chat-template": self.chat_template,
            "--ifd": self.ifd,
        }
        for flag in filter(given.get, given):
            if self.protocol != "document":
                raise UsageError(f"--protocol {self.protocol} takes no {flag}.")
        if self.ifd and self.turns == "all":
            raise UsageError("--ifd sets a response against its prompt, and --turns all leaves no prompt.")
        if self.ifd and self.start_token in ("none", None):
            raise UsageError(
                "--ifd scores a response after only the start token. Leave out --start-token none."
            )
        try:
            date.fromisoformat(self.chat_date or "2000-01-01")
        except (TypeError, ValueError):
            raise UsageError(
                f"chat_date is {self.chat_date!r}; give a string such as '2030-12-31'."
            ) from None
