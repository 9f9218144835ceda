"""The one form in which a conversation travels, whichever way its data set spells it."""

import json
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

Turn = dict[str, Any]

# This column of a batch of documents tells which of its texts are the JSON of a `Conversation`.
IS_CONVERSATION = "is_conversation"

# Data sets keep their conversations under these names.
USUAL_COLUMNS = ("messages", "conversation", "conversations")

# The second key of each is ShareGPT's. It counts only in a turn that has no value for the first.
_ROLE_KEYS = ("role", "from")
_CONTENT_KEYS = ("content", "value")
_ROLES = (
    dict.fromkeys(("human", "prompter"), "user")
    | dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "bot", "ai"), "assistant")
    | dict.fromkeys(("observation", "function_response"), "tool")
)
_SHORTEST_CUT = 100  # No string is cut shorter, since it may be a name or an id.
_TEXT_PARTS = ("text", "input_text", "output_text")


class ConversationError(ValueError):
    """A conversation cannot be scored. The message is that of its row."""


# Reading a value as a conversation, and encoding that in UTF-8, can raise these.
CONVERSATION_FAILURES = ConversationError, UnicodeError, RecursionError


class Conversation(str):
    """The JSON of a conversation's `messages` and `tools`, as transformers takes them."""

    @classmethod
    def of(cls, turns: Any, tools: Any = None, system: Any = None) -> Self:
        """Takes a record's turns, and its fields `tools` and `system`. Raises ConversationError.

        Only ShareGPT's form has a field for the system prompt. Any value may still be a string of JSON.
        """
        turns = _parsed(turns)
        if not isinstance(turns, list):
            raise ConversationError("the conversation is not a JSON array")
        turns = list(map(_parsed, turns))
        messages = [_standard_turn(turn, number) for number, turn in enumerate(turns, 1)]
        if turns and turns[0].get("tool_calls", []) is None:
            # A table has given this turn the keys of all others, and done the same to calls and tools.
            messages = _without_nulls(messages)
            tools = _without_nulls(tools)
        is_sharegpt = bool(turns) and _given_key(turns[0], _ROLE_KEYS).lower() == "from"
        if is_sharegpt and system and isinstance(system, str) and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})
        return cls.from_parts(messages, _standard_tools(tools, is_sharegpt))

    @classmethod
    def from_parts(cls, turns: list[Turn], tools: list[Any] | None) -> Self:
        """Takes what `parts` returns."""
        return cls(json.dumps({"messages": turns, "tools": tools}, ensure_ascii=False))

    def parts(self) -> tuple[list[Turn], list[Any] | None]:
        """Returns the turns and the tools."""
        content = json.loads(self)
        return content["messages"], content["tools"]

    def shortened(self, characters: int) -> Self:
        """Returns the first exchanges, with about so many characters in all, and at most that in a turn."""
        turns, tools = self.parts()
        kept = []
        size = 0
        for turn in turns:
            texts = {key: value for key, value in turn.items() if isinstance(value, str) and key != "role"}
            if isinstance(turn.get("content"), list) and turn["role"] != "tool":
                texts["content"] = text_of(turn)
            kept.append(turn | {key: text[: max(characters, _SHORTEST_CUT)] for key, text in texts.items()})
            size += len(text_of(kept[-1]))
            if turn["role"] == "assistant" and size >= characters:
                break
        return self.from_parts(kept, tools)

    def as_transcript(self, prompt_characters: int) -> str:
        """Returns the turns for a person to read. Those of others than the assistant are cut short."""
        lines = []
        for turn in self.parts()[0]:
            text = text_of(turn)
            if turn["role"] != "assistant" and len(text) > prompt_characters:
                text = text[:prompt_characters] + "..."
            calls = json.dumps(turn["tool_calls"], ensure_ascii=False) if turn.get("tool_calls") else ""
            lines.append(f"{turn['role']}: {text}{calls}")
        return "\n".join(lines)


def python_texts(documents: pa.RecordBatch | pa.Table) -> list[str | None]:
    """Returns the texts of some documents, with a `Conversation` for each that is one."""
    texts: list[str | None] = documents["text"].to_pylist()
    if not has_conversations(documents):
        return texts
    flags = documents[IS_CONVERSATION].to_pylist()
    return [Conversation(text) if text and flag else text for text, flag in zip(texts, flags, strict=True)]


def has_conversations(documents: pa.RecordBatch | pa.Table) -> bool:
    """Tells whether any of these documents is a conversation."""
    return IS_CONVERSATION in documents.column_names and bool(pc.any(documents[IS_CONVERSATION]).as_py())


def describe_failure(error: Exception) -> str:
    """Returns the row's message for one of CONVERSATION_FAILURES."""
    if isinstance(error, UnicodeError):
        return "the conversation is not valid Unicode"
    return "the conversation is nested too deeply" if isinstance(error, RecursionError) else str(error)


def is_conversation(value: Any) -> bool:
    """Tells whether a value is a list that begins with a turn."""
    first = _parsed(value[0]) if isinstance(value, list) and value else None
    return isinstance(first, dict) and has_role(first)


def has_role(keys: Any) -> bool:
    """Tells whether the keys of an object, or the names of a struct's fields, are those of a turn."""
    return any(str(key).lower() in _ROLE_KEYS for key in keys)


def text_of(turn: Turn) -> str:
    """Returns a turn's content as one string."""
    content = turn.get("content", "")
    if is_text_parts(content):
        return "".join(part["text"] for part in content)
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def is_text_parts(content: Any) -> bool:
    """Tells whether a turn's content is a list of parts, all of which are text."""
    return isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
        for part in content
    )


def _standard_turn(given: Any, number: int) -> Turn:
    """Drops the keys whose value is null, as transformers does. A table gives every turn all keys."""
    if not isinstance(given, dict):
        raise ConversationError(f"turn {number} is not an object")
    renamed = {_given_key(given, _ROLE_KEYS): "role", _given_key(given, _CONTENT_KEYS): "content"}
    turn: Turn = {renamed.get(key) or key: value for key, value in given.items() if value is not None}
    if not isinstance(turn.get("role"), str):
        raise ConversationError(f"turn {number} has no role")
    role = turn["role"].strip().lower()
    turn["role"] = _ROLES.get(role, role)
    if role == "function_call":
        calls = _parsed(turn.get("content"))
        functions = calls if isinstance(calls, list) else [calls]
        turn |= {"role": "assistant", "content": "", "tool_calls": list(map(_as_function, functions))}
    if "tool_calls" in turn:
        turn["tool_calls"] = _standard_calls(turn["tool_calls"], number)
        if not turn["tool_calls"]:
            del turn["tool_calls"]
    if not any(key.lower() in _CONTENT_KEYS for key in given) and "tool_calls" not in turn:
        raise ConversationError(f"turn {number} has no content")
    if "content" in turn and turn["role"] != "tool":  # A tool may answer with any JSON.
        turn["content"] = _standard_content(turn["content"], number)
    return turn


def _given_key(turn: Turn, names: tuple[str, str]) -> str:
    """Returns the first of two keys that has a value, in the turn's own letter case."""
    given = {key.lower(): key for key, value in turn.items() if value is not None}
    return given.get(names[0]) or given.get(names[1]) or names[0]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _standard_content(content: Any, number: int) -> str | list[dict[str, str]]:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise ConversationError(f"the content of turn {number} is neither a string nor a list of parts")
    parts = []
    for part in content:
        kind = part.get("type") or "text" if isinstance(part, dict) else "text"
        text = part.get("text") if isinstance(part, dict) else part
        if kind not in _TEXT_PARTS or not isinstance(text, str):
            raise ConversationError(f"turn {number} has a part that is not text, of type {str(kind)[:40]!r}")
        parts.append({"type": "text", "text": text})
    return parts


def _standard_calls(given: Any, number: int) -> list[Any]:
    calls = _parsed(given) or []
    calls = list(map(_parsed, calls)) if isinstance(calls, list) else [calls]
    for call in calls:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise ConversationError(f"turn {number} has a tool call without a function's name")
    return calls


def _standard_tools(given: Any, is_sharegpt: bool) -> list[Any] | None:
    """A field `tools` that is not a list of objects is taken for one of the data set's own."""
    tools = _parsed(given)
    tools = list(map(_parsed, tools)) if isinstance(tools, list) else []
    if not tools or not all(isinstance(tool, dict) for tool in tools):
        return None
    return list(map(_as_function, tools)) if is_sharegpt else tools


def _as_function(function: Any) -> Any:
    """ShareGPT's form leaves out the object that transformers has around a tool, and around a call of one."""
    is_wrapped = isinstance(function, dict) and "function" in function
    return function if is_wrapped else {"type": "function", "function": function}


def _parsed(value: Any) -> Any:
    """Returns what a string of JSON holds, and any other value as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    return value
