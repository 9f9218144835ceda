"""The options that decide what text and columns come out of the inputs."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Any, Self

from ..errors import UsageError
from .declaration import Option, Options, keywords_for

FORMAT_NAMES = ("jsonl", "json", "parquet", "arrow", "csv", "tsv", "wet", "text")

_DELIMITED = ("csv", "tsv")
_WITH_COLUMNS = tuple(name for name in FORMAT_NAMES if name != "text")


def _unescape(template: str) -> str:
    """Turns `\\n` and `\\t` into their characters, which a shell's single quotes leave as they are."""
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], "\\"), template)


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(Options):
    """How inputs are read. Every format's reader is handed these."""

    text_column: str = Option(
        "text",
        "The column that holds the text, or a conversation as a list of turns. A dotted path, such as "
        "meta.body, reaches into nested values.",
        metavar="COLUMN",
        formats=_WITH_COLUMNS,
        every_input=True,
        fits_any_format=lambda column: False,
        in_compare="refuse",
    ).as_field()
    keep_columns: Sequence[str] = Option(
        (),
        "Copy these columns, separated by commas, into the scores. A column named id is always copied.",
        metavar="A,B",
        formats=_WITH_COLUMNS,
        needs_records=True,
        in_compare="ignore",
    ).as_field()
    context: str | None = Option(
        None,
        "Put this text before each document, without scoring it. Each name in braces is filled from that "
        "column of the record, as in '{question}\\n'.",
        parse=_unescape,
        metavar="TEMPLATE",
        formats=_WITH_COLUMNS,
        every_input=True,
        fits_any_format=lambda template: not _template_columns(template),
        needs_records=True,
    ).as_field()
    format: str | None = Option(
        None,
        f"Read every input in this format: {', '.join(FORMAT_NAMES)}. By default, each file's name decides.",
        metavar="FORMAT",
        stored=False,  # A run records the format of each input.
    ).as_field()
    split: str = Option(
        "file",
        "In plain text, make a document of each file, each line or each paragraph.",
        choices=("file", "line", "paragraph"),
        formats=("text",),
        in_compare="refuse",
    ).as_field()
    encoding: str = Option(
        "utf-8",
        "The encoding of text files that have no byte order mark.",
        metavar="NAME",
        formats=("jsonl", "json", *_DELIMITED, "text"),
        fits_any_format=lambda name: codecs.lookup(name).name == "utf-8",
        in_compare="refuse",
    ).as_field()
    delimiter: str | None = Option(
        None,
        "The character between the cells of a CSV file, or tab. By default, it is found from the header.",
        metavar="CHARACTER",
        formats=_DELIMITED,
    ).as_field()
    quoting: str = Option(
        "auto",
        "How a CSV or TSV file writes a quote inside a cell: csv doubles it, backslash (Spark) and r write "
        '\\", and none means that no cell is quoted. auto takes csv, or for TSV and one-column files '
        "chooses between csv and none.",
        choices=("auto", "csv", "none", "backslash", "r"),
        formats=_DELIMITED,
        fits_any_format=lambda quoting: quoting == "auto",
        in_compare="refuse",
    ).as_field()
    column_names: Sequence[str] = Option(
        (),
        "The names of the columns, separated by commas, for a CSV or TSV file that has no header.",
        metavar="A,B",
        formats=_DELIMITED,
        in_compare="refuse",
    ).as_field()
    max_bytes: int | None = Option(
        None,
        "Score only this many bytes from the start of each document.",
        is_count=True,
        in_compare="refuse",
    ).as_field()
    json_conversations: bool = Option(
        True,
        "In a column named messages, conversation or conversations, take a string that holds a list of turns "
        "as JSON for a conversation, and not for text.",
        python_only=True,
        former=False,
        formats=_WITH_COLUMNS,
        fits_any_format=lambda value: True,
        in_compare="ignore",
    ).as_field()

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Takes the reading options out of a call's keywords or a run's settings. None means the default."""
        return cls(
            **{name: value for name, value in keywords_for(cls, keywords).items() if value is not None}
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding} is not a known text encoding.") from None
        self._normalize("encoding", codecs.lookup(self.encoding).name)
        if self.delimiter in ("\\t", "tab"):
            self._normalize("delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(f"--delimiter is {self.delimiter!r}; give one character, or tab.")
        kept = {name.casefold(): name for name in _as_names(self.keep_columns)}
        self._normalize("keep_columns", [name for key, name in kept.items() if key not in ("", "id")])
        self._normalize("column_names", _as_names(self.column_names))
        template_parts(self.context or "")  # It refuses a malformed template.

    @property
    def context_columns(self) -> list[str]:
        """The columns that fill the context's template."""
        return _template_columns(self.context or "")

    @property
    def columns(self) -> list[str]:
        """The columns that the options name, besides the text."""
        return [*self.keep_columns, *self.context_columns]

    @property
    def conversation_columns(self) -> list[str]:
        """The columns that belong to a conversation beside them. None is sought beside `text`."""
        parent, dot, _ = self.text_column.rpartition(".")
        return [] if self.text_column == "text" else [parent + dot + name for name in ("tools", "system")]

    @property
    def labels(self) -> list[str]:
        """The columns that are read along with the text."""
        return ["id", *self.columns, *self.conversation_columns]


def template_parts(template: str) -> list[tuple[str, str | None]]:
    """Splits a context's template into pairs of literal text and the column that follows it, if any."""
    try:
        parts = list(Formatter().parse(template))
        template.encode()
    except ValueError as error:
        raise UsageError(f"--context is no template: {error}. Write {{{{ and }}}} for a brace.") from None
    if any(column == "" or style or conversion for _, column, style, conversion in parts):
        raise UsageError(
            "--context takes columns as {name}, with nothing else in the braces. Write {{ for a brace."
        )
    return [(text, column) for text, column, _, _ in parts]


def _template_columns(template: str) -> list[str]:
    return list(dict.fromkeys(column for _, column in template_parts(template) if column))


def _as_names(given: Sequence[str] | None) -> list[str]:
    """Takes names as a sequence, or as one string with commas."""
    if not given:
        return []
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given)]
