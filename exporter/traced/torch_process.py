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
from ..checkpoint.config import common_size
from ..checkpoint.locate import Checkpoint
from ..checkpoint.weights import BUFFERS
from ..errors import ModelError
from ..probe import Probe, check_windows
from ..routes import refuse_own_code
from ..tokenizer.codec import Tokenizer


class _AnyDecoder(TextDecoderOnnxConfig):  # type: ignore[misc]
    """The export settings for an architecture that optimum does not list."""

    NORMALIZED_CONFIG_CLASS: ClassVar[Any] = NormalizedTextConfig
    DUMMY_INPUT_GENERATOR_CLASSES = (DummyTextInputGenerator,)


def main(checkpoint: Checkpoint, route: str, trust: bool, window: int, work: Path) -> list[Probe]:
    """Does the work that `write.run_torch_process` describes."""
    if not trust and route == "optimum":
        refuse_own_code(
            checkpoint, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(checkpoint.config.get("model_type"))
        )
    tokenizer_file = checkpoint.find(TOKENIZER) or _convert_tokenizer(checkpoint, trust, work / TOKENIZER)
    if route == "onnx":
        return []
    model = _load(checkpoint, trust)
    longest = min(common_size(checkpoint.config, "context", window), window)
    vocabulary = len(model.get_input_embeddings().weight)
    expected = [_probe(model, ids) for ids in check_windows(Tokenizer(tokenizer_file), vocabulary, longest)]
    if route == "optimum":
        _trace(model, work)
    elif checkpoint.has_pickled_weights:
        model.save_pretrained(work, max_shard_size="2GB")
    return expected


def _convert_tokenizer(checkpoint: Checkpoint, trust: bool, path: Path) -> Path:
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=trust)
    if not tokenizer.is_fast:
        kind = type(tokenizer).__name__
        raise ModelError(f"{checkpoint.name} has a {kind}, which has no tokenizer.json form.")
    tokenizer.backend_tokenizer.save(str(path))
    return path


def _load(checkpoint: Checkpoint, trust: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=trust)
    _apply_rope_parameters(checkpoint, config)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint.folder,
        config=config,
        dtype=torch.float32,
        attn_implementation="eager",  # The others leave out features such as soft caps.
        trust_remote_code=trust,
        weights_only=True,  # A pickle could otherwise run code.
        output_loading_info=True,
    )
    missing = report["missing_keys"]
    if missing:  # transformers has filled them with random numbers.
        raise ModelError(f"{checkpoint.name} has no tensor {missing[0]}, which its config.json calls for.")
    unused = [key for key in report["unexpected_keys"] if not re.fullmatch(BUFFERS, key)]
    if unused:
        raise ModelError(
            f"{checkpoint.name} holds the tensor {unused[0]}, which its config.json has no use for. "
            "A score without it could be wrong."
        )
    return model.eval()


def _apply_rope_parameters(checkpoint: Checkpoint, config: Any) -> None:
    """Unnests the rotary settings of transformers 5. optimum needs transformers 4, which would skip them."""
    nested = dict(checkpoint.config.get("rope_parameters") or {})
    if not nested:
        return
    if "rope_theta" not in nested:
        raise ModelError(f"{checkpoint.name} has rope_parameters by layer, which transformers 4 cannot read.")
    config.rope_theta = config.rotary_emb_base = nested.pop("rope_theta")
    share = nested.pop("partial_rotary_factor", None)
    if share:
        config.partial_rotary_factor = config.rotary_pct = config.rope_pct = share
    config.rope_scaling = None if nested.get("rope_type", "default") == "default" else nested


def _probe(model: Any, ids: list[int]) -> Probe:
    with torch.no_grad():
        inputs = torch.tensor([ids[:-1]])
        logits = model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False).logits[0]
        log_probs = [row.log_softmax(0)[target].item() for row, target in zip(logits, ids[1:], strict=True)]
    return Probe(ids=ids, log_probs=log_probs)


def _trace(model: Any, work: Path) -> None:
    task = "text-generation"
    options: dict[str, Any] = {}
    if model.config.model_type not in TasksManager.get_supported_model_type_for_task(task, "onnx"):
        options["custom_onnx_configs"] = {"model": _AnyDecoder(model.config, task)}
        options["fn_get_submodels"] = lambda whole: {"model": whole}
    onnx_export_from_model(model, work, task=task, do_validation=False, no_post_process=True, **options)


if __name__ == "__main__":
    name, folder, route, trust, window, work = json.loads(sys.argv[1])
    result: dict[str, object] = {}
    try:
        result["probes"] = main(Checkpoint(name, Path(folder)), route, trust, window, Path(work))
    except ModelError as error:
        result["refusal"] = str(error)
    except Exception as error:
        result["failure"] = f"{type(error).__name__}: {error}"
    (Path(work) / "result.json").write_text(json.dumps(result))
