"""Runs a chat template on a conversation, so that what the turns spell cannot pass for the template's own."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from typing import Any

from ...conversations import ConversationError, Turn, is_text_parts, text_of
from ...errors import cause_of
from ...exporter.tokenizer.chat_template import ChatTemplate

# This stands inside each marker that a conversation spells, so that the tokenizer takes it for text.
# Unicode sets these code points aside for a program's own use.
ESCAPE = "\ufdd0\ufdef"

_SAMPLE = "Zebra"  # No template says this by itself.


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Returns the pattern that matches each of these texts, the longest first. Of none, it never matches."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


class Renderer:
    """A template as on the day `today`. `markers` matches the tokens that only the template may write."""

    def __init__(self, template: ChatTemplate, today: date, markers: re.Pattern[str]) -> None:
        self.template = template
        self._today = today
        self._markers = markers
        roles = "system", "user", "assistant"
        self._takes_parts = {role for role in roles if self._shows(role, [_text_part(_SAMPLE)])}
        self._needs_parts = {role for role in self._takes_parts if not self._shows(role, _SAMPLE)}

    def __call__(self, turns: list[Turn], tools: list[Any] | None = None) -> str:
        """Returns the text of a conversation, or raises ConversationError."""
        try:
            return self.template.render(turns, tools, self._today)
        except MemoryError:
            raise
        except Exception as error:
            raise ConversationError(f"the chat template rejects it: {cause_of(error)}") from None

    def in_accepted_form(self, turn: Turn) -> Turn:
        """Returns the turn with its content as a string or as parts, if the template takes only one of those.

        Given the other, a template would drop the content, or print a Python list.
        """
        role = turn["role"] if turn["role"] in ("system", "assistant") else "user"
        content = turn.get("content")
        if is_text_parts(content) and role not in self._takes_parts:
            return turn | {"content": text_of(turn)}
        if isinstance(content, str) and role in self._needs_parts:
            return turn | {"content": [_text_part(content)]}
        return turn

    def escaped(self, turns: list[Turn], tools: Any, spelled: str) -> tuple[list[Turn], Any, str]:
        """Puts ESCAPE into the markers that occur in the string `spelled`. Also returns the text.

        A token that the template looks for in a turn, such as one that ends the reasoning, stays a token.
        """
        text = plain = self(turns, tools)
        found = set(self._markers.findall(spelled))
        mentioned = sorted(filter(self.template.mentions, found))
        for tokens in filter(None, [found.difference(mentioned), *({token} for token in mentioned)]):
            changed = _map_strings([turns, tools], _escaper(tokens))
            with suppress(ConversationError):
                changed_text = self(*changed)
                if changed_text.replace(ESCAPE, "") == plain:
                    turns, tools = changed
                    text = changed_text
        return turns, tools, text

    def _shows(self, role: str, content: object) -> bool:
        """Tells whether the template prints the text of this content, in a turn of that role."""
        roles = ["system", "user", "assistant"] if role == "system" else ["user", "assistant"]
        for other in "Hi", [_text_part("Hi")]:
            with suppress(ConversationError):
                text = self([{"role": name, "content": content if name == role else other} for name in roles])
                if _SAMPLE in text and not re.search(f"text.: .{_SAMPLE}", text):
                    return True
        return False


def _text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _escaper(tokens: set[str]) -> Callable[[str], str]:
    pattern = any_of(tokens)
    return lambda text: pattern.sub(lambda token: token[0][0] + ESCAPE + token[0][1:], text)


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
