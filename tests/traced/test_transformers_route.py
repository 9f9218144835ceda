"""The route through the exporter of transformers 5, against PyTorch, on tiny random models."""

import json

import numpy as np
import pytest

from fastppl import Scorer
from fastppl.exporter import ModelError
from fastppl.exporter.traced.exporters import CAUSAL_TYPES
from helpers import END, VALUES, byte_tokenizer, make_checkpoint, reference_ids, token_log_probs, written
from traced.models import SIZES, assert_as_pytorch, assert_details_as_pytorch, saved

pytestmark = pytest.mark.transformers

SMALL = {"num_key_value_heads": 2, "intermediate_size": 48, "max_position_embeddings": 160}


def test_gemma_4_beside_its_vision_model_gets_our_head_with_its_soft_cap(tmp_path):
    import torch
    from transformers import Gemma4Config, Gemma4ForConditionalGeneration

    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 20}
    sizes = {"head_dim": 8, "global_head_dim": 16, "hidden_size_per_layer_input": 8}
    text = SIZES | SMALL | layers | sizes | {"vocab_size_per_layer_input": 1100, "bos_token_id": END}
    vision = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "position_embedding_size": 8}
    config = Gemma4Config(text_config=text | {"final_logit_softcapping": 3.0}, vision_config=vision)
    torch.manual_seed(0)
    model = Gemma4ForConditionalGeneration(config).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, weight.ndim == 1, 0.2)
    model.save_pretrained(tmp_path)
    written(tmp_path / "tokenizer.json", json.dumps(byte_tokenizer()))

    scorer = Scorer(tmp_path)
    assert_as_pytorch(scorer, model)
    assert_details_as_pytorch(Scorer(tmp_path, per_token=True, signals=True), model)
    manifest = scorer.bundle.manifest
    assert (manifest.route, manifest.whole_logits, manifest.context) == ("transformers", False, 160)


def test_experts_and_mamba_2_layers_are_right_for_any_choice_of_experts_and_any_length(tmp_path):
    mamba = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16}
    layers = {"layer_types": ["mamba", "attention"], "num_local_experts": 4, "shared_intermediate_size": 16}
    model = saved(tmp_path, "granitemoehybrid", SMALL | mamba | layers)
    assert_as_pytorch(Scorer(tmp_path), model)


def test_an_adapter_beside_a_compiled_models_weights_is_merged_once(tmp_path):
    from safetensors.numpy import load_file, save_file

    from reference.test_peft import trained

    model = saved(tmp_path, "lfm2", SMALL | {"layer_types": ["conv", "full_attention"]})
    weights = tmp_path / "model.safetensors"
    save_file({f"_orig_mod.{name}": x for name, x in load_file(weights).items()}, weights, {"format": "pt"})
    adapted = trained(model, tmp_path, target_modules=["in_proj", "q_proj", "embed_tokens"], use_dora=True)
    assert_as_pytorch(Scorer(tmp_path), adapted)


def test_a_native_family_in_a_pickle_stays_native(tmp_path):
    import torch
    from safetensors.torch import load_file

    weights = make_checkpoint(tmp_path, "neox") / "model.safetensors"
    torch.save(load_file(weights), tmp_path / "pytorch_model.bin")
    weights.unlink()
    scorer = Scorer(tmp_path)
    assert scorer.bundle.manifest.route == "native"
    np.testing.assert_allclose(
        token_log_probs(scorer, reference_ids()), VALUES["neox"]["unstarted"], atol=1e-4
    )


def test_a_type_that_the_installed_transformers_lacks_has_no_route(tmp_path):
    written(make_checkpoint(tmp_path) / "config.json", '{"model_type": "unheard"}')
    with pytest.raises(ModelError, match="no route"):
        Scorer(tmp_path)


def test_the_listed_model_types_are_those_of_transformers_5():
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    # A later transformers has more, and is asked about those when one comes.
    assert CAUSAL_TYPES["transformers"] <= set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
