"""Holds the keys that each family reads against those that the installed transformers acts on."""

import inspect
import json
import re
import sys

import numpy as np
import pytest

from configs import CONFIGS
from fastppl import Scorer
from fastppl.exporter import families
from fastppl.exporter.checkpoint.config import Config
from helpers import VALUES, make_checkpoint, reference_ids, token_log_probs

pytestmark = pytest.mark.reference

# transformers reads these for training, generation, other heads or its own loading. None changes a logit.
NO_EFFECT = re.compile(
    r"""_.* | .*_token_ids? | .*dropout | .*_pdrop | output_.* | return_dict | initializer_range | use_cache
    | architectures | model_type | name_or_path | (torch_)?dtype | transformers_version | is_decoder
    | id2label | label2id | num_labels | problem_type | summary_.* | chunk_size_feed_forward
    | gradient_checkpointing | reorder_and_upcast_attn | attn_implementation | fusion_config
    | base_model_.*_plan | sub_configs_defaults | decoder | generator | text_encoder | vision_.*""",
    re.VERBOSE,
)
# The choice of the route refuses these, for every family.
REFUSED_FOR_ALL = {"auto_map", "is_encoder_decoder", "quantization_config"}
# Tools and other families leave these in configs. transformers looks at some, but its logits stay the same.
STRAY = {
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 7,
    "partial_rotary_factor": 0.5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5.0},
    "pretraining_tp": 2,
    "attention_bias": True,
    "rope_interleaved": True,
    "hidden_activation": "relu",
    "type_vocab_size": 16,
}


def keys_that_fastppl_reads(config, monkeypatch):
    keys = set()
    lookup = Config._value

    def note(self, key, default):
        keys.add(key)
        return lookup(self, key, default)

    with monkeypatch.context() as patch:
        patch.setattr(Config, "_value", note)
        families.read_spec(config)
    return keys | ({"rope_parameters"} if "rope_scaling" in keys else set())  # That is its older name.


def keys_that_transformers_reads(folder, monkeypatch):
    """Notes each attribute that a load and a forward pass ask the config for, whether it has that or not."""
    import torch
    from transformers import AutoModelForCausalLM, PreTrainedConfig, modeling_rope_utils

    keys = set()
    lookup = PreTrainedConfig.__getattribute__

    def note(self, key):
        # A validator can only refuse a config, and it probes for the keys of every architecture.
        if not re.search("validate|remap_legacy|get_default_gen", sys._getframe(1).f_code.co_name):
            keys.add(key)
        return lookup(self, key)

    with monkeypatch.context() as patch:
        patch.setattr(PreTrainedConfig, "__getattribute__", note)
        model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        model(torch.tensor([[1, 2, 3]]), use_cache=False)
    config_class = type(model.config)
    fields = {*config_class.__dataclass_fields__, *config_class.attribute_map}
    keys -= set(dir(config_class)) - fields  # These are methods and the class's own constants.
    keys |= set(re.findall(r'kwargs\.(?:get|pop)\(\s*"(\w+)"', inspect.getsource(config_class)))
    rope = getattr(model.config, "rope_parameters", {})
    for section in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        scaling = modeling_rope_utils.ROPE_INIT_FUNCTIONS.get(section.get("rope_type"))
        if scaling:
            keys |= set(re.findall(r'rope_parameters\w*(?:\.get\(|\[)"(\w+)"', inspect.getsource(scaling)))
    return {key for key in keys if not NO_EFFECT.fullmatch(key)}


@pytest.mark.parametrize("name", CONFIGS)
def test_every_key_that_transformers_reads_is_implemented_or_refused(name, tmp_path, monkeypatch):
    config = json.loads((make_checkpoint(tmp_path, name) / "config.json").read_bytes())
    theirs = keys_that_transformers_reads(tmp_path, monkeypatch)
    assert "vocab_size" in theirs
    assert theirs - keys_that_fastppl_reads(config, monkeypatch) - REFUSED_FOR_ALL <= STRAY.keys()


@pytest.mark.parametrize("name", [name for name in CONFIGS if "rope_scaling" not in CONFIGS[name]])
def test_a_key_that_fastppl_ignores_has_no_effect_in_transformers(name, tmp_path, monkeypatch):
    from transformers import AutoModelForCausalLM

    from reference.oracle import log_probs

    path = make_checkpoint(tmp_path, name) / "config.json"
    config = json.loads(path.read_bytes())
    read = keys_that_fastppl_reads(config, monkeypatch)
    path.write_text(json.dumps(config | {key: STRAY[key] for key in STRAY.keys() - read}))
    model = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    ids = reference_ids()
    np.testing.assert_allclose(log_probs(model, ids), VALUES[name]["unstarted"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "changes"),
    [("llama-yarn", {"original_max_position_embeddings": 20}), ("gpt2", {"num_attention_heads": 2})],
)
def test_a_key_that_overrules_another_does_so_as_in_transformers(name, changes, tmp_path):
    from transformers import AutoModelForCausalLM

    from reference.oracle import log_probs

    make_checkpoint(tmp_path, name, config=changes)
    ids = reference_ids()
    theirs = log_probs(AutoModelForCausalLM.from_pretrained(tmp_path), ids)
    assert not np.allclose(theirs, VALUES[name]["unstarted"], atol=1e-2)
    np.testing.assert_allclose(token_log_probs(Scorer(tmp_path), ids), theirs, atol=1e-4)
