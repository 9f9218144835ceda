"""Finds where a template has put what the assistant wrote.

A template may trim a turn, drop its reasoning or reorder its fields. So the conversation is rendered again,
with a numbered mark at each end of the assistant's texts. That counts only if it changes nothing else.
"""

import re
from typing import Any, Literal, NamedTuple

from ...conversations import ConversationError, Turn
from ...exporter.tokenizer.chat_template import REASONING_KEYS
from .rendering import Renderer

_MARK = re.compile("\ufdd1([0-9]+)\ufdd2")
# A template may look for such a tag, as for </think>, so no mark comes between it and the space around it.
_TAG = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,40}\]")


class Mark(NamedTuple):
    """A place in one of the assistant's strings: an end of a piece of text, or the end of a tool's name."""

    turn: int
    kind: Literal["text", "call"]
    string: str
    offset: int  # This is its place in `string`.
    position: int = 0  # This is its place in the rendered text.


def locate_marks(
    render: Renderer, turns: list[Turn], tools: Any, text: str | None = None
) -> tuple[str, list[Mark]]:
    """Returns the rendered text, and the marks that reached it, in order. That must be `text`, if given."""
    for marks_blanks in True, False:  # A template may test whether a content is blank.
        marker = _Marker(render, marks_blanks)
        marked = [marker.turn(index, turn) for index, turn in enumerate(turns)]
        first, *rest = _MARK.split(render(marked, tools))
        numbers = rest[::2]
        pieces = rest[1::2]
        unmarked = "".join([first, *pieces])
        if text in (None, unmarked):
            position = len(first)
            found: dict[str, Mark] = {}
            for number, piece in zip(numbers, pieces, strict=True):
                # A tool's answer may repeat the name of its call.
                found.setdefault(number, marker.marks[int(number)]._replace(position=position))
                position += len(piece)
            return unmarked, list(found.values())
    raise ConversationError("the chat template changes the assistant's turns so that they cannot be found")


class _Marker:
    """Puts marks into the assistant's turns, and lists them by their numbers."""

    def __init__(self, render: Renderer, marks_blanks: bool) -> None:
        self.marks: list[Mark] = []
        self._is_sought = render.template.mentions
        self._marks_blanks = marks_blanks

    def turn(self, index: int, turn: Turn) -> Turn:
        if turn["role"] != "assistant":
            return turn
        marked = dict(turn)
        for key in REASONING_KEYS:
            if isinstance(turn.get(key), str):
                marked[key] = self._text(index, turn[key], ends_turn=False)
        content = turn.get("content")
        ends_turn = "tool_calls" not in turn or not self._is_sought("tool_calls")
        if isinstance(content, str):
            marked["content"] = self._text(index, content, ends_turn)
        elif content:
            marked["content"] = [
                part | {"text": self._text(index, part["text"], ends_turn)} for part in content
            ]
        if "tool_calls" in turn:
            marked["tool_calls"] = [self._call(index, call) for call in turn["tool_calls"]]
        return marked

    def _text(self, turn: int, string: str, ends_turn: bool) -> str:
        """Marks both ends of each piece between the tags that the template knows, inside its white space."""
        tags = [tag.span() for tag in _TAG.finditer(string) if self._is_sought(tag[0])]
        starts = [0, *(end for _, end in tags)]
        ends = [*(start for start, _ in tags), len(string)]
        offsets = []
        for start, end in zip(starts, ends, strict=True):
            piece = string[start:end]
            if piece.strip():
                offsets += [end - len(piece.lstrip()), start + len(piece.rstrip())]
        has_no_last_piece = starts[-1] == len(string) or string.isspace()
        if ends_turn and has_no_last_piece and self._marks_blanks:
            offsets.append(len(string))  # The turn still has an end to score.
        pieces = [string[start:end] for start, end in zip([0, *offsets], [*offsets, None], strict=True)]
        marks = [self._new(Mark(turn, "text", string, offset)) for offset in offsets]
        return "".join(piece + mark for piece, mark in zip(pieces, [*marks, ""], strict=True))

    def _call(self, turn: int, call: dict[str, Any]) -> dict[str, Any]:
        function: dict[str, Any] = call.get("function", call)
        name = function["name"]
        marked = function | {"name": name + self._new(Mark(turn, "call", name, len(name)))}
        return call | {"function": marked} if "function" in call else marked

    def _new(self, mark: Mark) -> str:
        self.marks.append(mark)
        return f"\ufdd1{len(self.marks) - 1}\ufdd2"
