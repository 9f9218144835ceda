"""What transformers 5 changes in tokenizer.json.

Its generic class runs the file as it is. A family's own class takes the vocabulary and the merges from the
file, and builds the other steps from its own code and from tokenizer_config.json.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..json_file import Json

_QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
# Qwen3.5 differs only in keeping a combining mark with its letter.
_QWEN3_5_PATTERN = _QWEN_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
_MISTRAL_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_MISTRAL_TYPES = ("mistral", "mistral3", "voxtral", "ministral", "pixtral")
_MISTRAL_SMALL_VOCABULARY = 100_000  # Only Mistral's larger tokenizers were published with a wrong pattern.
_END_OF_TEXT = "<|endoftext|>"


@dataclass(frozen=True)
class TokenizerClass:
    """What one of transformers' tokenizer classes builds."""

    is_byte_level: bool  # Otherwise it is of SentencePiece's kind, with "▁" for a space.
    steps: Callable[[Json], Json]  # It returns the steps that the class builds from the settings.
    special_tokens: dict[str, str]  # These are its defaults, by role.
    uses_unk: bool = False


def _byte_level(settings: Json, use_regex: bool = True) -> Json:
    prefix = bool(settings.get("add_prefix_space"))
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": use_regex}


def _split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _sequence(*steps: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": list(steps)}


def _gpt2(settings: Json) -> Json:
    return {"normalizer": None, "pre_tokenizer": _byte_level(settings)}


def _gpt_neox(settings: Json) -> Json:
    return {"normalizer": {"type": "NFC"}, "pre_tokenizer": _byte_level(settings), "post_processor": None}


def _qwen(pattern: str, settings: Json) -> Json:
    pre_tokenizer = _sequence(_split(pattern), _byte_level(settings, use_regex=False))
    return {"normalizer": {"type": "NFC"}, "pre_tokenizer": pre_tokenizer}


def _llama(settings: Json) -> Json:
    scheme = "always" if settings.get("legacy") else "first"
    if settings.get("add_prefix_space") is False:
        scheme = "never"
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    return {"normalizer": None, "pre_tokenizer": metaspace}


def _code_llama(settings: Json) -> Json:
    return _llama(settings | {"legacy": False})


def _gemma(settings: Json) -> Json:
    # The class also splits at spaces, but none is left by then.
    normalizer = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    return {"normalizer": normalizer, "pre_tokenizer": None}


_GPT2_TOKENS = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT)
_QWEN_TOKENS = dict.fromkeys(("eos_token", "unk_token", "pad_token"), _END_OF_TEXT)
_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_GEMMA_TOKENS = {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")}

CLASSES = {
    "GPT2Tokenizer": TokenizerClass(True, _gpt2, _GPT2_TOKENS),
    "GPTNeoXTokenizer": TokenizerClass(True, _gpt_neox, _GPT2_TOKENS | {"pad_token": "<|padding|>"}),
    "Qwen2Tokenizer": TokenizerClass(True, partial(_qwen, _QWEN_PATTERN), _QWEN_TOKENS),
    "Qwen3_5Tokenizer": TokenizerClass(True, partial(_qwen, _QWEN3_5_PATTERN), _QWEN_TOKENS),
    "LlamaTokenizer": TokenizerClass(False, _llama, _LLAMA_TOKENS),
    "CodeLlamaTokenizer": TokenizerClass(False, _code_llama, _LLAMA_TOKENS, uses_unk=True),
    "GemmaTokenizer": TokenizerClass(False, _gemma, _GEMMA_TOKENS, uses_unk=True),
}

GENERIC = "TokenizersBackend"
_MODEL_TYPES = {
    "GPT2Tokenizer": "codegen dbrx emu3 gpt2 gpt_neo gptj jais2 opt phi starcoder2",
    "GPTNeoXTokenizer": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
    "Qwen2Tokenizer": "dots3_note moss_transcribe_diarize qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next",
    "Qwen3_5Tokenizer": """qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen4 qwen4_exp qwen4_moe
        qwen4_moe_text qwen4_text""",
    "GemmaTokenizer": "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma zaya",
    GENERIC: """beam bigbird_pegasus ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite
        got_ocr2 gpt_bigcode granite granitemoe granitemoehybrid granitemoeshared hyperclovax internlm3
        iquestcoder jamba kimi_linear mimo_v2_flash minicpm3 minimax_m2 ministral ministral3 mistral mistral3
        mixtral modernbert-decoder nemotron olmo2 olmo3 olmo_hybrid persimmon phi3 phimoe stablelm
        xlm-roberta-xl""",
}
# transformers does not believe the class that these checkpoints declare, nor that of a generic one.
_OVERRULED_TYPES = ("qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp")
REGISTERED = {model_type: name for name, types in _MODEL_TYPES.items() for model_type in types.split()}


def class_for(tokenizer: Json, settings: Json, config: Json) -> TokenizerClass | None:
    """Returns the class that AutoTokenizer would choose, or None where the file's own steps are used."""
    model_type = str(config.get("model_type"))
    registered = REGISTERED.get(model_type)
    name = settings.get("tokenizer_class") or config.get("tokenizer_class") or registered
    if (registered == GENERIC or model_type in _OVERRULED_TYPES) and "auto_map" not in settings:
        name = registered
    found = CLASSES.get(str(name).removesuffix("Fast"))
    # A class that was built over a vocabulary of another kind would only garble the text.
    if found and "merges" in tokenizer["model"] and found.is_byte_level == is_byte_level(tokenizer):
        return found
    return None


def is_byte_level(tokenizer: Json) -> bool:
    """Tells whether the vocabulary spells bytes, as GPT-2's does."""
    return "'ByteLevel'" in str([tokenizer.get("pre_tokenizer"), tokenizer.get("decoder")])


def rebuild(tokenizer: Json, cls: TokenizerClass, settings: Json, unk_token: str | None) -> Json:
    """Returns the tokenizer as the class builds it, without its added tokens.

    What would cut text in the same way stays as the file spells it, so that the fingerprint stays too.
    """
    steps = cls.steps(settings)
    changed = {name: step for name, step in steps.items() if _effect(step) != _effect(tokenizer.get(name))}
    model = tokenizer["model"] | {
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "ignore_merges": False,
        "fuse_unk": not cls.is_byte_level,
        "byte_fallback": not cls.is_byte_level,
    }
    if cls.is_byte_level or not all(f"<0x{byte:02X}>" in model["vocab"] for byte in range(256)):
        model["unk_token"] = unk_token if cls.uses_unk else None
    return tokenizer | changed | {"model": model, "added_tokens": []}


def _effect(step: Any) -> Any:
    """Returns a step without what has no bearing on the ids."""
    if not isinstance(step, dict):
        return step
    if step.get("type") == "Sequence" and "pretokenizers" in step:
        return [_effect(inner) for inner in step["pretokenizers"]]
    if step.get("type") == "ByteLevel":
        return step.get("add_prefix_space"), step.get("use_regex", True)
    return step


def with_mistral_pattern(tokenizer: Json, settings: Json, config: Json) -> Json:
    """Applies `fix_mistral_regex`. A file that transformers 5 has saved holds the mended pattern already."""
    pre_tokenizer = tokenizer.get("pre_tokenizer")
    major_version = str(config.get("transformers_version") or 0).partition(".")[0]
    if (
        not (settings.get("fix_mistral_regex") and pre_tokenizer)
        or config.get("model_type") not in _MISTRAL_TYPES
        or int(major_version) >= 5
        or len(tokenizer["model"]["vocab"]) <= _MISTRAL_SMALL_VOCABULARY
    ):
        return tokenizer
    if pre_tokenizer["type"] == "Sequence":
        later_steps = pre_tokenizer["pretokenizers"][1:]
    elif pre_tokenizer["type"] == "Metaspace":
        later_steps = [_byte_level({}, use_regex=False)]
    else:
        later_steps = [pre_tokenizer]
    return tokenizer | {"pre_tokenizer": _sequence(_split(_MISTRAL_PATTERN), *later_steps)}
