"""Whether a loaded model can score conversations, and which of their first tokens it can begin with."""

from datetime import date
from functools import cached_property

from ...conversations import Conversation, ConversationError
from ...exporter import Bundle
from ...exporter.tokenizer.chat_template import ChatTemplate
from ...options import ScoringOptions
from .encoder import ChatEncoder, EncodedConversation


class ChatModel:
    """The chat side of a model. It loads nothing until the first conversation comes."""

    def __init__(self, bundle: Bundle, template: ChatTemplate | None, options: ScoringOptions) -> None:
        self._bundle = bundle
        self._template = template
        self._options = options

    @property
    def obstacle(self) -> str | None:
        """Why no conversation can be scored, and what to do about it. It is None if they can."""
        return self._encoder if isinstance(self._encoder, str) else None

    def encode(self, conversation: Conversation) -> EncodedConversation:
        """Returns the tokens of a conversation, or raises ConversationError."""
        if isinstance(self._encoder, str):
            raise ConversationError(self._encoder)
        encoded = self._encoder.encode(conversation)
        model = self._bundle.manifest
        for first in encoded.ids[:1].tolist():
            if first >= model.vocabulary:
                raise ConversationError(
                    f"the tokenizer gave the id {first}, but the model has {model.vocabulary} tokens"
                )
            if self._options.precision == "int8" and first not in model.first_tokens:
                raise ConversationError(
                    f"the conversation begins with token {first}, which this int8 graph cannot begin with. "
                    "Use --precision fp32, or export the bundle with the same --chat-template"
                )
        return encoded

    @cached_property
    def _encoder(self) -> ChatEncoder | str:
        options = self._options
        name = self._bundle.manifest.source
        if options.protocol != "document":
            return f"--protocol {options.protocol} scores plain text, and no conversations"
        if self._template is None:
            return f"an earlier fastppl exported the bundle of {name}, with no template. Export it again"
        if not self._template.exists:
            return (
                f"{name} has no chat template. Pass --chat-template FILE with the one that it was trained "
                "with, or name a model that was tuned for chat"
            )
        today = date.fromisoformat(options.chat_date) if options.chat_date else date.today()
        try:
            return ChatEncoder(self._template, self._bundle.tokenizer, options.turns, today)
        except ConversationError as error:
            return f"even a question and its answer fail, since {error}. Pass another --chat-template"
