"""The two exporters that can trace a model: which is installed, and which model types each can take.

optimum's needs transformers 4, and the other is a part of transformers 5, so an environment has only one.
Each is brought by the extra of its name. The tiers `optimum` and `transformers` check the lists of types.
"""

import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec

OPTIMUM = "optimum"
TRANSFORMERS = "transformers"

_OLDEST_WITH_EXPORTER = (5, 27)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These are the model types that have a causal class in both versions of transformers, or in only one.
_IN_BOTH = _names(
    """apertus arcee aria_text bamba bart bert bert-generation big_bird bigbird_pegasus biogpt bitnet
    blenderbot blenderbot-small bloom blt camembert codegen cohere cohere2 cpmant ctrl data2vec-text dbrx
    deepseek_v2 deepseek_v3 diffllama doge dots1 electra emu3 ernie ernie4_5 ernie4_5_moe exaone4 falcon
    falcon_h1 falcon_mamba flex_olmo fuyu gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text git glm glm4
    glm4_moe got_ocr2 gpt-sw3 gpt2 gpt_bigcode gpt_neo gpt_neox gpt_neox_japanese gpt_oss gptj granite
    granitemoe granitemoehybrid granitemoeshared helium hunyuan_v1_dense hunyuan_v1_moe jamba jetmoe lfm2
    llama llama4 llama4_text longcat_flash mamba mamba2 marian mbart megatron-bert minimax ministral mistral
    mixtral mllama modernbert-decoder moshi mpt musicgen musicgen_melody mvp nemotron olmo olmo2 olmo3 olmoe
    openai-gpt opt pegasus persimmon phi phi3 phi4_multimodal phimoe plbart prophetnet qwen2 qwen2_moe qwen3
    qwen3_moe qwen3_next recurrent_gemma reformer rembert roberta roberta-prelayernorm roc_bert roformer rwkv
    seed_oss smollm3 stablelm starcoder2 trocr vaultgemma whisper xglm xlm xlm-roberta xlm-roberta-xl xlnet
    xlstm xmod zamba zamba2"""
)
_ONLY_IN_4 = _names("""code_llama mega open-llama qdqbert speech_to_text_2 transfo-xl xlm-prophetnet""")
_ONLY_IN_5 = _names(
    """afmoe apertus1p5_text axk1 axk2 bailing_hybrid beam cohere2_moe cohere_compass_text cwm deepseek_v32
    deepseek_v4 dory dots3_note dots3_note_text ergo exaone exaone_moe flint gemma4 gemma4_assistant
    gemma4_text gemma4_unified gemma4_unified_assistant gemma4_unified_text glm4_moe_lite glm_moe_dsa
    granite_swa granitemoe_swa hrm_text hy_v3 hy_v4 hyperclovax inkling2_loop_text inkling2_text inkling_text
    internlm3 iquestcoder jais2 kimi_linear kolibri1 kolibri1_1 laguna lara_mini lfm2_moe lfm3 mellum
    mimo_v2_flash minicpm3 minicpm5_moe minimax_m2 minimax_m3_vl_text ministral3 moss_transcribe_diarize
    nanochat nemotron_h olmo_hybrid param2moe qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen4
    qwen4_exp qwen4_exp_text qwen4_moe qwen4_moe_text qwen4_text sarvam_mla sarvam_moe solar_open youtu
    zaya"""
)
CAUSAL_TYPES = {OPTIMUM: _IN_BOTH | _ONLY_IN_4, TRANSFORMERS: _IN_BOTH | _ONLY_IN_5}

# Python loops over these models' tokens or chunks, so a trace holds for only one length. Llama 4 computes
# with complex numbers, which ONNX lacks.
_UNTRACEABLE_BY_BOTH = _names(
    """bailing_hybrid falcon_mamba jamba kimi_linear lara_mini llama4 llama4_text mamba olmo_hybrid
    qwen3_5_moe qwen3_5_moe_text qwen3_next qwen4 qwen4_exp qwen4_exp_text qwen4_moe qwen4_moe_text qwen4_text
    recurrent_gemma rwkv"""
)
# optimum also fails on Mamba-2 layers, and on experts that are called only for the tokens that they get.
_UNTRACEABLE = {
    OPTIMUM: _UNTRACEABLE_BY_BOTH | _names("falcon_h1 granitemoe mamba2 mixtral phimoe qwen2_moe"),
    TRANSFORMERS: _UNTRACEABLE_BY_BOTH,
}


def installed_exporter() -> str | None:
    """Returns the exporter that this environment has, if it has one."""
    if not (find_spec("torch") and find_spec("transformers")):
        return None
    transformers_version = tuple(map(int, version("transformers").split(".")[:2]))
    if transformers_version >= _OLDEST_WITH_EXPORTER and find_spec("onnxscript"):
        return TRANSFORMERS
    if transformers_version < (5,) and find_spec("optimum") and find_spec("optimum.exporters"):
        return OPTIMUM
    return None


def exporters_for(model_type: str) -> list[str]:
    """Returns the exporters that can take a model of this type, the better first."""
    if any(model_type in types for types in CAUSAL_TYPES.values()):
        exporters = TRANSFORMERS, OPTIMUM
        return [name for name in exporters if model_type in CAUSAL_TYPES[name] - _UNTRACEABLE[name]]
    is_newer = installed_exporter() == TRANSFORMERS and _installed_transformers_has(model_type)
    return [TRANSFORMERS] if is_newer else []


def _installed_transformers_has(model_type: str) -> bool:
    """Asks in a process of its own, since that imports PyTorch."""
    question = (
        "import sys; from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES; "
        "sys.exit(sys.argv[1] not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)"
    )
    command = [sys.executable, "-P", "-c", question, model_type]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
