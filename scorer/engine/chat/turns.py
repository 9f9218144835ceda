"""Finds the assistant's stretches of a rendered conversation, each with its end-of-turn token."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from os.path import commonprefix
from typing import Any, NamedTuple

from ...conversations import ConversationError, Turn
from .marks import Mark, locate_marks
from .rendering import Renderer, any_of

_QUESTION = "Okapi"  # No template says this by itself.


class Span(NamedTuple):
    """Characters that a turn has in the rendered text. An end-of-turn token may follow its content."""

    turn: int
    start: int
    content_end: int
    end: int


class _Surroundings(NamedTuple):
    """All the text before a sample answer, and that after it up to the next question."""

    before: str
    after: str


class _Ending(NamedTuple):
    """What a template puts after an answer. Its first `scored` characters end in the end-of-turn token."""

    text: str
    scored: int


class TurnFinder:
    """Learns from a sample conversation what a template puts around an answer, and finds that in others.

    `added_tokens` and `special_tokens` match those of the tokenizer.
    """

    def __init__(
        self, render: Renderer, added_tokens: re.Pattern[str], special_tokens: re.Pattern[str]
    ) -> None:
        self._render = render
        self._added_tokens = added_tokens
        self._special_tokens = special_tokens
        self._opening = self._sample_opening()
        last = self._surroundings([])
        samples = [last]
        # The last turn is often written otherwise than the earlier ones.
        with suppress(ConversationError, IndexError):
            samples.append(self._surroundings([self._turn("user", _QUESTION), self._turn("assistant", "No")]))
        self._before_answer = last.before
        self._headers = tuple(_last_word(sample.before.rpartition(_QUESTION)[2]) for sample in samples)
        after_every_answer = last.after[: _shared_start(last.after, 0, samples[-1].after)]
        # Without a token after the last answer, one after an earlier answer only begins the next turn.
        has_stop = bool(self._end_of_turn(last.after, after_every_answer))
        self._endings = []
        stops = []
        for sample in samples:
            stop = self._end_of_turn(sample.after, after_every_answer) if has_stop else None
            if stop:
                stops.append(stop[0])
                self._endings.append(_Ending(sample.after[: stop.end()], stop.end()))
            else:
                self._endings.append(_Ending(sample.after, 0))
        self._stops = any_of(stops)
        self._longest_stop = max(map(len, stops), default=0)

    def find(self, turns: list[Turn], tools: Any, text: str) -> list[Span]:
        """Returns the assistant's spans in `text`, which these turns and tools were rendered to."""
        _, marks = locate_marks(self._render, turns, tools, text)
        spans: list[Span] = []
        for index, turn_marks in groupby(marks, lambda mark: mark.turn):
            group_marks = list(turn_marks)
            has_calls = any(mark.kind == "call" for mark in group_marks)
            before_calls, after_calls = self._around_calls(turns[index]) if has_calls else ("", "")
            for first, last in self._runs(text, group_marks):
                if first.kind == "call":
                    start = first.position - _shared_end(text, first.position, before_calls)
                else:
                    start = self._start_of_text(text, first)
                ends = (
                    self._end_of_calls(text, last, after_calls)
                    if last.kind == "call"
                    else self._end_of_text(text, last)
                )
                start = max(start, spans[-1].end) if spans else start
                spans.append(Span(index, start, *ends))
        return [span for span in spans if span.start < span.end]

    def _runs(self, text: str, marks: list[Mark]) -> Iterator[tuple[Mark, Mark]]:
        """Yields the first and the last mark of each message. Some templates make several of one turn."""
        first = marks[0]
        for mark, following in zip(marks, [*marks[1:], None], strict=True):
            if following is None:
                yield first, mark
            elif self._is_break(text, mark, following):
                yield first, mark
                first = following

    def _is_break(self, text: str, mark: Mark, following: Mark) -> bool:
        if mark.kind == "call":  # Where text follows the calls, the tools' answers may lie between them.
            return following.kind == "text"
        is_within_string = mark.string == following.string and mark.offset < following.offset
        return not is_within_string and bool(self._stops.search(text, mark.position, following.position))

    def _start_of_text(self, text: str, mark: Mark) -> int:
        """Takes in the white space and the tags before the mark, as far as the template has kept them."""
        kept = _shared_end(text, mark.position, mark.string[: mark.offset])
        starts = range(mark.position - kept, mark.position)
        return next((start for start in starts if text.endswith(self._headers, 0, start)), mark.position)

    def _end_of_text(self, text: str, mark: Mark) -> tuple[int, int]:
        """Does the same after the mark. Returns the end of the content, and that of its end-of-turn token."""
        kept = _shared_start(text, mark.position, mark.string[mark.offset :])
        for end in range(mark.position + kept, mark.position - 1, -1):
            for ending in self._endings:
                if text.startswith(ending.text, end) if ending.text else end == len(text):
                    return end, end + ending.scored
        # Something else than a user's turn follows, such as a tool's answer or a part of the same turn.
        end = mark.position + kept
        stop = self._stops.match(text, end)
        return (end, stop.end()) if stop else (mark.position + len(text[mark.position : end].rstrip()),) * 2

    def _around_calls(self, turn: Turn) -> tuple[str, str]:
        """Returns what the template writes for a turn's calls up to the first name, and after the last."""
        calls_alone = self._turn("assistant", "") | {"tool_calls": turn["tool_calls"]}
        if "content" not in turn:
            del calls_alone["content"]
        text, marks = locate_marks(self._render, [*self._opening, calls_alone], None)
        if not marks:
            raise ConversationError("the chat template writes tool calls so that they cannot be found")
        header = _shared_start(text, 0, self._before_answer)
        return text[header : marks[0].position], text[marks[-1].position :]

    def _end_of_calls(self, text: str, mark: Mark, after_calls: str) -> tuple[int, int]:
        """Returns the end of the last call, and that of the token which ends its turn."""
        end = mark.position + _shared_start(text, mark.position, after_calls)
        stop = self._stops.search(text, mark.position, end + self._longest_stop)
        if stop and stop.start() <= end:
            return stop.span()
        call = text[mark.position : end].rstrip()
        end = mark.position + len(call)
        # A template may have a token of its own for a turn that waits for a tool.
        last = [token.start() for token in self._special_tokens.finditer(call) if token.end() == len(call)]
        return mark.position + last[0] if last else end, end

    def _end_of_turn(self, after: str, after_every_answer: str) -> re.Match[str] | None:
        """Returns the token that ends an answer, in the text that follows one."""
        eos = self._render.template.special_tokens.get("eos_token")
        if eos and eos in after_every_answer:
            return re.search(re.escape(eos), after)
        return self._special_tokens.search(after) or self._added_tokens.search(after)

    def _surroundings(self, later: list[Turn]) -> _Surroundings:
        """Renders a sample answer, with these turns after it."""
        turns = [*self._opening, self._turn("assistant", "Yes"), *later]
        text, marks = locate_marks(self._render, turns, None)
        end = marks[1] if later else marks[-1]
        return _Surroundings(text[: marks[0].position], text[end.position :].partition(_QUESTION)[0])

    def _sample_opening(self) -> list[Turn]:
        """Returns turns after which the template shows an answer. Some need a system prompt."""
        question = self._turn("user", _QUESTION)
        failure = ConversationError("the chat template leaves out the assistant's turns")
        for opening in [question], [self._turn("system", "Hi"), question]:
            try:
                if locate_marks(self._render, [*opening, self._turn("assistant", "Yes")], None)[1]:
                    return opening
            except ConversationError as error:
                failure = error
        raise failure

    def _turn(self, role: str, content: str) -> Turn:
        return self._render.in_accepted_form({"role": role, "content": content})


def _last_word(text: str) -> str:
    """Returns the last word of a text, with the white space after it."""
    words = text.rsplit(None, 1)
    return text[text.rindex(words[-1]) :] if words else text


def _shared_start(text: str, position: int, other: str) -> int:
    """Returns how many characters at the start of `other` the text has from `position` on."""
    return len(commonprefix([text[position : position + len(other)], other]))  # noqa: RUF071


def _shared_end(text: str, position: int, other: str) -> int:
    """Returns how many characters at the end of `other` the text has before `position`."""
    return _shared_start(text[max(position - len(other), 0) : position][::-1], 0, other[::-1])
