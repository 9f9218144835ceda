"""A tiny chat model, templates in the manner of well-known ones, and conversations."""

import json

from helpers import END, byte_tokenizer, make_checkpoint

SPECIAL = ["<|im_start|>", "<|im_end|>", "<|user|>", "<|system|>"]
ORDINARY = ["<think>", "</think>"]

CHATML = """{% for turn in messages %}
{{- '<|im_start|>' + turn.role + '\n' + turn.content + '<|im_end|>\n' }}
{%- endfor %}"""

# It keeps only the last turn's reasoning, lists the tools, and writes their calls.
REASONING = """{%- if tools %}{{ '<|im_start|>system\n' ~ tools | tojson ~ '<|im_end|>\n' }}{% endif %}
{%- for turn in messages %}
    {%- set parts = (turn.content or '').split('</think>') %}
    {%- set thought = turn.reasoning_content or parts[:-1] | join | replace('<think>', '') %}
    {{- '<|im_start|>' + turn.role + '\n' }}
    {%- if turn.role == 'assistant' and loop.last %}
        {{- '<think>\n' ~ thought | trim ~ '\n</think>\n\n' }}{% endif %}
    {{- parts[-1].lstrip('\n') }}
    {%- for call in turn.tool_calls %}{{ '<call>' ~ call.function | tojson ~ '</call>' }}{% endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}"""

# It trims, takes parts, insists on the order of the roles, and has a space before its end-of-turn token.
STRICT = """{{ bos_token }}
{%- for turn in messages %}
    {%- if (turn.role == 'user') != (loop.index0 is even) %}
        {{- raise_exception('Roles must alternate.') }}
    {%- endif %}
    {%- set parts = [{'text': turn.content}] if turn.content is string else turn.content %}
    {%- set text = parts | map(attribute='text') | map('trim') | join('+') %}
    {%- if turn.role == 'user' %}[INST] {{ text }} [/INST]
    {%- else %}{% generation %} {{ text }} {{ eos_token }}{% endgeneration %}{% endif %}
{%- endfor %}"""

# Its first token depends on the first role, and a further token ends the conversation.
BY_ROLE = (
    """{% for turn in messages %}<|{{ turn.role }}|>{{ turn.content }}<|im_end|>{% endfor %}{{ eos_token }}"""
)

# It has no special token at all.
PLAIN = """{% for turn in messages %}
{{ turn.role | capitalize }}: {{ turn.content | trim }}{{ '\n\n' }}{% endfor %}"""


def chat_tokenizer():
    added = byte_tokenizer()["added_tokens"]
    for text in SPECIAL + ORDINARY:
        added.append(added[0] | {"id": END + len(added), "content": text, "special": text in SPECIAL})
    return {"added_tokens": added}


def make_chat_model(folder, name="llama", template=CHATML, **options):
    """Its start token is <|endoftext|>, which is not the token that its conversations begin with."""
    make_checkpoint(folder, name, tokenizer=chat_tokenizer(), **options)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|endoftext|>",
        "eos_token": "</s>",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": template}))
    return folder


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def exchanges(*texts):
    return [(assistant if index % 2 else user)(text) for index, text in enumerate(texts)]


SYSTEM = {"role": "system", "content": "Be brief."}
TOOLS = [{"type": "function", "function": {"name": "rain", "parameters": {"type": "object"}}}]
CALL = {"type": "function", "function": {"name": "rain", "arguments": {"city": "Oslo", "days": 2}}}
WITH_CALL = [
    user("Wet?"),
    assistant("", tool_calls=[CALL]),
    {"role": "tool", "content": "rain"},
    assistant("Yes."),
]
