"""The process that loads a checkpoint with transformers. Nothing else in fastppl imports PyTorch."""

import json
import re
import sys
from pathlib import Path
from typing import Any, ClassVar

import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model
from optimum.exporters.onnx.config import TextDecoderOnnxConfig
from optimum.exporters.tasks import TasksManager
from optimum.utils import DummyTextInputGenerator, NormalizedTextConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ..bundle import TOKENIZER
from ..checkpoint.locate import Checkpoint
from ..checkpoint.weights import BUFFER
from ..errors import ModelError
from ..probe import Probe
from ..routes import refuse_own_code
from ..tokenizer.encode import Tokenizer
from . import sizes
from .verify import windows


class _AnyDecoder(TextDecoderOnnxConfig):  # type: ignore[misc]
    """For an architecture that optimum does not list."""

    NORMALIZED_CONFIG_CLASS: ClassVar[Any] = NormalizedTextConfig
    DUMMY_INPUT_GENERATOR_CLASSES = (DummyTextInputGenerator,)


def main(source: Checkpoint, route: str, trust: bool, window: int, work: Path) -> list[Probe]:
    if not trust and route == "optimum":
        refuse_own_code(source, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(source.config.get("model_type")))
    if not (tokenizer := source.find(TOKENIZER)):
        _convert_tokenizer(source, trust, tokenizer := work / TOKENIZER)
    if route == "onnx":
        return []
    model = _load(source, trust)
    longest = min(sizes.context(source.config, window), window)
    encode, vocabulary = Tokenizer(tokenizer).encode, len(model.get_input_embeddings().weight)
    expected = [_probe(model, ids) for ids in windows(encode, vocabulary, longest)]
    if route == "optimum":
        _trace(model, work)
    elif source.weight_files[0].suffix != ".safetensors":
        model.save_pretrained(work, max_shard_size="2GB")
    return expected


def _convert_tokenizer(source: Checkpoint, trust: bool, path: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, trust_remote_code=trust)
    if not tokenizer.is_fast:
        raise ModelError(f"{source.name} has a {type(tokenizer).__name__}, which has no tokenizer.json form.")
    tokenizer.backend_tokenizer.save(str(path))


def _load(source: Checkpoint, trust: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(source.folder, trust_remote_code=trust)
    _apply_rope_parameters(source, config)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        source.folder,
        config=config,
        dtype=torch.float32,
        attn_implementation="eager",  # The others leave out features such as soft caps.
        trust_remote_code=trust,
        weights_only=True,  # A pickle could otherwise run code.
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:  # transformers has filled them with random numbers.
        raise ModelError(f"{source.name} has no tensor {missing[0]}, which its config.json calls for.")
    if unused := [key for key in report["unexpected_keys"] if not re.fullmatch(BUFFER, key)]:
        raise ModelError(
            f"{source.name} holds the tensor {unused[0]}, which its config.json has no use for. "
            "A score without it could be wrong."
        )
    return model.eval()


def _apply_rope_parameters(source: Checkpoint, config: Any) -> None:
    """optimum needs transformers 4, which would pass over the settings that transformers 5 nests here."""
    if not (nested := dict(source.config.get("rope_parameters") or {})):
        return
    if "rope_theta" not in nested:
        raise ModelError(f"{source.name} has rope_parameters by layer, which transformers 4 cannot read.")
    config.rope_theta = config.rotary_emb_base = nested.pop("rope_theta")
    if share := nested.pop("partial_rotary_factor", None):
        config.partial_rotary_factor = config.rotary_pct = config.rope_pct = share
    config.rope_scaling = None if nested.get("rope_type", "default") == "default" else nested


def _probe(model: Any, ids: list[int]) -> Probe:
    with torch.no_grad():
        inputs = torch.tensor([ids[:-1]])
        logits = model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False).logits[0]
        return Probe(
            ids=ids,
            log_probs=[row.log_softmax(0)[at].item() for row, at in zip(logits, ids[1:], strict=True)],
        )


def _trace(model: Any, work: Path) -> None:
    task, options = "text-generation", {}
    if model.config.model_type not in TasksManager.get_supported_model_type_for_task(task, "onnx"):
        options = {
            "custom_onnx_configs": {"model": _AnyDecoder(model.config, task)},
            "fn_get_submodels": lambda whole: {"model": whole},
        }
    onnx_export_from_model(model, work, task=task, do_validation=False, no_post_process=True, **options)


if __name__ == "__main__":
    name, folder, route, trust, window, work = json.loads(sys.argv[1])
    result: list[Probe] | str
    try:
        result = main(Checkpoint(name, Path(folder)), route, trust, window, Path(work))
    except ModelError as error:
        result = str(error)
    except Exception as error:
        words = " ".join(str(error).split())[:600].replace("`trust_remote_code=True`", "--trust-remote-code")
        result = f"transformers or optimum could not take {name}: {type(error).__name__}: {words}"
    (Path(work) / "result.json").write_text(json.dumps(result))
