"""The configs of tiny models, and the tensors that transformers expects for each."""

# More than one tile of the head, and not a whole number of them; more than two blocks of attention.
VOCABULARY, CONTEXT = 1100, 160

_LLAMA = {
    "model_type": "llama",
    "hidden_size": 48,
    "intermediate_size": 128,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": CONTEXT,
}
_NEOX = {k: v for k, v in _LLAMA.items() if k != "num_key_value_heads"} | {
    "model_type": "gpt_neox",
    "num_attention_heads": 3,
}
_GPT2 = {"model_type": "gpt2", "n_embd": 48, "n_head": 4, "n_layer": 2, "n_positions": CONTEXT}
_GEMMA = _LLAMA | {"head_dim": 16, "query_pre_attn_scalar": 9, "sliding_window": 33}
_SLIDING = {"use_sliding_window": True, "sliding_window": 40}
_EXTENDED = {"factor": 4.0, "original_max_position_embeddings": 40}
_LLAMA3 = _EXTENDED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_YARN = _EXTENDED | {"rope_type": "yarn"}
_TUNED = {"beta_fast": 4, "beta_slow": 0.25, "mscale": 1.5, "mscale_all_dim": 0.5, "truncate": False}

CONFIGS = {
    "gpt2": _GPT2,
    "gpt2-untied-relu": _GPT2
    | {
        "tie_word_embeddings": False,
        "activation_function": "relu",
        "n_inner": 100,
        "layer_norm_epsilon": 0.05,
    },
    "llama": _LLAMA | {"tie_word_embeddings": True, "rope_theta": 500, "rms_norm_eps": 0.05},
    "llama-biases": _LLAMA
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "head_dim": 10,
        "intermediate_size": 775,
        "rope_parameters": {"rope_type": "default", "rope_theta": 70.0},
    },
    "neox": _NEOX | {"rotary_pct": 0.25, "rotary_emb_base": 300},
    "neox-sequential": _NEOX
    | {
        "use_parallel_residual": False,
        "attention_bias": False,
        "hidden_act": "gelu_fast",
        "intermediate_size": 1600,
        "rope_parameters": {"rope_type": "default", "rope_theta": 900.0, "partial_rotary_factor": 0.5},
    },
    "llama-linear": _LLAMA | {"rope_scaling": {"type": "linear", "factor": 2.5}},
    "llama-llama3": _LLAMA | {"rope_theta": 100.0, "head_dim": 16, "rope_scaling": _LLAMA3},
    "llama-yarn": _LLAMA | {"rope_theta": 100.0, "head_dim": 16, "rope_scaling": _YARN},
    "mistral": _LLAMA | {"model_type": "mistral", "sliding_window": 20},
    "mistral-whole": _LLAMA | {"model_type": "mistral", "sliding_window": None, "head_dim": 12},
    "qwen2": _LLAMA | _SLIDING | {"model_type": "qwen2", "max_window_layers": 1, "sliding_window": 70},
    "qwen3": _LLAMA
    | {
        "model_type": "qwen3",
        "head_dim": 16,
        "sliding_window": 9,
        "max_window_layers": 0,
        "attention_bias": True,
        "rope_scaling": _YARN | _TUNED,
    },
    "gemma": _LLAMA | {"model_type": "gemma", "head_dim": 16, "num_key_value_heads": 1, "hidden_act": "gelu"},
    "gemma2": _GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": 1.5, "final_logit_softcapping": 3.0},
    "gemma3": _GEMMA
    | {
        "model_type": "gemma3_text",
        "num_hidden_layers": 3,
        "sliding_window_pattern": 3,
        "rope_theta": 3000.0,
        "rope_local_base_freq": 50.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "phi3": _LLAMA | {"model_type": "phi3", "pad_token_id": None, "sliding_window": 63},
    "phi3-longrope": _LLAMA
    | {
        "model_type": "phi3",
        "pad_token_id": None,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 65,
        "rope_scaling": {"type": "longrope", "short_factor": [1, 1.2, 1.5], "long_factor": [1.1, 3, 9]},
    },
    "olmo2": _LLAMA | {"model_type": "olmo2", "intermediate_size": 800},
    "smollm3": _LLAMA
    | _SLIDING
    | {"model_type": "smollm3", "pad_token_id": None, "no_rope_layer_interval": 2},
    "ministral3": _LLAMA
    | {
        "model_type": "ministral3",
        "head_dim": 16,
        "sliding_window": 100,
        "rope_parameters": _YARN
        | {"rope_theta": 200.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1},
    },
    "olmo3": _LLAMA
    | {
        "model_type": "olmo3",
        "sliding_window": 30,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_theta": 500000,
        "rope_scaling": _YARN | {"attention_factor": 1.2, "beta_fast": 4},
    },
    "qwen3_5": _LLAMA
    | {
        "model_type": "qwen3_5_text",
        "head_dim": 16,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 12,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 300,
            "partial_rotary_factor": 0.5,
            "mrope_section": [2, 1, 1],
            "mrope_interleaved": True,
        },
    },
}


def _delta_shapes(config):
    width = config["hidden_size"]
    heads = config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    return {
        "in_proj_qkv.weight": (channels, width),
        "in_proj_z.weight": (values, width),
        "in_proj_a.weight": (heads, width),
        "in_proj_b.weight": (heads, width),
        "conv1d.weight": (channels, 1, config.get("linear_conv_kernel_dim", 4)),
        "A_log": (heads,),
        "dt_bias": (heads,),
        "norm.weight": (config["linear_value_head_dim"],),
        "out_proj.weight": (width, values),
    }


def shapes(config):
    kind = config["model_type"]
    width = config.get("n_embd") or config["hidden_size"]
    vocabulary = config["vocab_size"]
    found = {}

    def add(name, *shape, bias=None):
        found[f"{name}.weight"] = shape
        if bias:
            found[f"{name}.bias"] = (bias,)

    if kind == "gpt2":
        inner = config.get("n_inner", 4 * width)
        add("transformer.wte", vocabulary, width)
        add("transformer.wpe", config["n_positions"], width)
        add("transformer.ln_f", width, bias=width)
        for layer in (f"transformer.h.{i}" for i in range(config["n_layer"])):
            for norm in ("ln_1", "ln_2"):
                add(f"{layer}.{norm}", width, bias=width)
            sizes = {"attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
            for name, size in (sizes | {"mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}).items():
                add(f"{layer}.{name}", *size, bias=size[1])
    elif kind != "gpt_neox":
        inner = config["intermediate_size"]
        size = config.get("head_dim", width // config["num_attention_heads"])
        q, kv = size * config["num_attention_heads"], size * config["num_key_value_heads"]
        norms = {"input_layernorm": width, "post_attention_layernorm": width}
        attention = {"q": (q, width), "k": (kv, width), "v": (kv, width), "o": (width, q)}
        mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
        if kind in ("gemma2", "gemma3_text", "olmo2", "olmo3"):
            norms |= {"pre_feedforward_layernorm": width, "post_feedforward_layernorm": width}
        if kind in ("qwen3", "qwen3_5_text", "gemma3_text"):
            norms |= {"self_attn.q_norm": size, "self_attn.k_norm": size}
        if kind == "qwen3_5_text":
            attention["q"] = 2 * q, width
        if kind in ("olmo2", "olmo3"):
            del norms["input_layernorm"], norms["pre_feedforward_layernorm"]
            norms |= {"self_attn.q_norm": q, "self_attn.k_norm": kv}
        if kind == "phi3":
            attention = {"qkv": (q + 2 * kv, width), "o": (width, q)}
            mlp = {"gate_up": (2 * inner, width), "down": (width, inner)}
        add("model.embed_tokens", vocabulary, width)
        add("model.norm", width)
        for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
            for norm, size in norms.items():
                add(f"{layer}.{norm}", size)
            for name, size in attention.items():
                biased = config.get("attention_bias") or (kind == "qwen2" and name != "o")
                add(f"{layer}.self_attn.{name}_proj", *size, bias=biased and size[0])
            for name, size in mlp.items():
                add(f"{layer}.mlp.{name}_proj", *size, bias=config.get("mlp_bias") and size[0])
        for index, layer_type in enumerate(config.get("layer_types", ())):
            if layer_type == "linear_attention":
                layer = f"model.layers.{index}"
                found = {key: size for key, size in found.items() if not key.startswith(f"{layer}.self_attn")}
                found |= {f"{layer}.linear_attn.{key}": size for key, size in _delta_shapes(config).items()}
    else:
        inner, biased = config["intermediate_size"], config.get("attention_bias", True)
        add("gpt_neox.embed_in", vocabulary, width)
        add("gpt_neox.final_layer_norm", width, bias=width)
        for layer in (f"gpt_neox.layers.{i}" for i in range(config["num_hidden_layers"])):
            for norm in ("input_layernorm", "post_attention_layernorm"):
                add(f"{layer}.{norm}", width, bias=width)
            add(f"{layer}.attention.query_key_value", 3 * width, width, bias=biased and 3 * width)
            add(f"{layer}.attention.dense", width, width, bias=biased and width)
            add(f"{layer}.mlp.dense_h_to_4h", inner, width, bias=inner)
            add(f"{layer}.mlp.dense_4h_to_h", width, inner, bias=width)
    if not config.get("tie_word_embeddings", kind.startswith(("gpt2", "gemma", "smollm"))):
        add("embed_out" if kind == "gpt_neox" else "lm_head", vocabulary, width)
    return found
