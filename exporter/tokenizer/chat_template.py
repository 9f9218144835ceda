"""A model's chat template: where a checkpoint keeps it, and how it turns a conversation into text."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

from ..checkpoint.locate import Checkpoint
from ..errors import ModelError
from ..json_file import Json, read_json
from .added_tokens import token_text
from .codec import Tokenizer

# Templates read a turn's reasoning from the first two of these keys, and data sets also use the third.
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")

_DEFAULT = "default"
_FOR_TOOLS = "tool_use"
_JINJA_TAG = re.compile(r"\{[{%]")
_JSON_OBJECT = re.compile(r'\s*\{\s*"')  # A tokenizer_config.json holds a template, but is none.
_SAMPLE_TOOL = {
    "type": "function",
    "function": {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}},
}


@dataclass(frozen=True)
class ChatTemplate:
    """The Jinja `sources` by their names, and the special tokens that they may use, such as `bos_token`.

    Most models have only the source `default`, and a model that is not made for chat has none.
    """

    sources: dict[str, str]
    special_tokens: dict[str, str]

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint, settings: Json) -> Self:
        """Finds the template as transformers does. `settings` is the completed tokenizer_config.json."""
        stored = settings.get("chat_template")
        sources = {}
        for name, path in checkpoint.chat_template_files.items():
            if path.suffix == ".json":
                stored = read_json(path).get("chat_template")
            else:
                sources[name] = path.read_text("utf-8", "replace")
        if not sources:
            entries = stored if isinstance(stored, list) else [{"name": _DEFAULT, "template": stored}]
            named = {entry.get("name"): entry.get("template") for entry in entries if isinstance(entry, dict)}
            sources = {name: str(named[name]) for name in (_DEFAULT, _FOR_TOOLS) if named.get(name)}
        extra = settings.get("extra_special_tokens")
        roles = {name: token for name, token in settings.items() if name.endswith("_token")}
        roles |= extra if isinstance(extra, dict) else {}
        texts = {name: token_text(token) for name, token in roles.items()}
        return cls(sources, {name: text for name, text in texts.items() if text})

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a bundle's chat.json."""
        return cls(**read_json(path))

    def write(self, path: Path) -> None:
        """Writes a bundle's chat.json."""
        path.write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")

    def with_source(self, source: str | None) -> Self:
        """Returns the template with the user's own source in place of the model's, if there is one."""
        return self if source is None else replace(self, sources={_DEFAULT: source})

    @property
    def exists(self) -> bool:
        """Whether there is a template to render."""
        return _DEFAULT in self.sources

    @property
    def fingerprint(self) -> str | None:
        """A hash of the sources, or None if there are none."""
        content = json.dumps(self.sources, sort_keys=True).encode()
        return hashlib.sha256(content).hexdigest()[:16] if self.exists else None

    def mentions(self, text: str) -> bool:
        """Tells whether a source spells this text."""
        return any(text in source for source in self.sources.values())

    def render(self, turns: Sequence[Mapping[str, Any]], tools: object, today: date) -> str:
        """Returns what `apply_chat_template` gives on the day `today`. A template may raise any error."""
        from .sandbox import compile_template  # Jinja is slow to import, and plain text does not need it.

        name = _FOR_TOOLS if tools is not None and _FOR_TOOLS in self.sources else _DEFAULT
        variables = {"tools": tools, "documents": None, "add_generation_prompt": False}
        return compile_template(self.sources[name]).render(
            self.special_tokens | variables,
            messages=list(map(_with_usual_reasoning_keys, turns)),
            strftime_now=today.strftime,
        )

    def first_tokens(self, tokenizer: Tokenizer) -> list[int]:
        """Returns the tokens that conversations begin with, which may depend on a system prompt or tools."""
        tokens: list[int] = []
        for roles in ("user", "assistant"), ("system", "user", "assistant"), ("assistant",):
            for tools in None, [_SAMPLE_TOOL]:
                with suppress(Exception):  # A template need not take each of these.
                    text = self.render(
                        [{"role": role, "content": "Hi"} for role in roles], tools, date.today()
                    )
                    tokens += tokenizer.encode(text)[:1].tolist()
        return list(dict.fromkeys(tokens))


def read_source(given: str | PathLike[str] | None) -> str | None:
    """Returns the Jinja source that a user has given, as the path of a file or as it is. It must compile."""
    if given is None:
        return None
    from jinja2 import TemplateSyntaxError

    from .sandbox import compile_template

    source = fspath(given)
    name = "The chat template"
    if not _JINJA_TAG.search(source):
        name = f"The chat template {source}"
        try:
            source = Path(source).read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            raise ModelError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if not _JINJA_TAG.search(source) or _JSON_OBJECT.match(source):
        raise ModelError(f"{name} is not a Jinja file. Name one such as a model's chat_template.jinja.")
    try:
        compile_template(source)
    except TemplateSyntaxError as error:
        raise ModelError(f"{name} has an error in line {error.lineno}: {error.message}") from None
    return source


def _with_usual_reasoning_keys(turn: Mapping[str, Any]) -> Mapping[str, Any]:
    reasoning = next((turn[key] for key in REASONING_KEYS if key in turn), None)
    return turn if reasoning is None else {"thinking": reasoning, **turn, "reasoning_content": reasoning}
