"""The process that loads a checkpoint with transformers. Nothing else in fastppl imports PyTorch."""

import inspect
import json
import pickle
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.pytorch_utils import Conv1D

from ..bundle import TOKENIZER
from ..checkpoint.adapter import Adapter, AdapterMerger
from ..checkpoint.config import common_size
from ..checkpoint.locate import Checkpoint
from ..checkpoint.tensors import WRAPPERS
from ..errors import ModelError
from ..json_file import Json
from ..probe import Probe, check_windows
from ..routes import Route, refuse_own_code
from ..tokenizer.codec import Tokenizer
from .exporters import OPTIMUM, installed_exporter

_MOST_PROBED = 256  # The logits of a whole window would take gigabytes, and a third of the time.


def main(route: Route, window: int, work: Path) -> Json:
    """Does the work that `write.run_torch_process` describes. Returns the probes and the ignored tensors."""
    checkpoint = route.checkpoint
    if route.name == "traced" and not route.runs_own_model:
        refuse_own_code(
            checkpoint, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(checkpoint.config.get("model_type"))
        )
    tokenizer_file = checkpoint.tokenizer.find(TOKENIZER)
    tokenizer_file = tokenizer_file or _convert_tokenizer(checkpoint, route.trusted, work / TOKENIZER)
    if route.name == "onnx":
        return {}
    model, ignored = _load(checkpoint, route.trusted)
    if route.name == "native" and checkpoint.has_pickled_weights:
        model.save_pretrained(work, max_shard_size="2GB")
    if checkpoint.adapter:
        _merge_adapter(model, checkpoint.adapter)
    longest = min(common_size(checkpoint.text_config, "context", window), window)
    vocabulary = len(model.get_input_embeddings().weight)
    probes = [_probe(model, ids) for ids in check_windows(Tokenizer(tokenizer_file), vocabulary, longest)]
    if route.name == "traced":
        trace = _trace_with_optimum if installed_exporter() == OPTIMUM else _trace_with_transformers
        trace(model, work)
    return {"probes": probes, "ignored": ignored}


def _convert_tokenizer(checkpoint: Checkpoint, trust: bool, path: Path) -> Path:
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        checkpoint.tokenizer.folder, trust_remote_code=trust
    )
    if not tokenizer.is_fast:
        kind = type(tokenizer).__name__
        raise ModelError(f"{checkpoint.name} has a {kind}, which has no tokenizer.json form.")
    tokenizer.backend_tokenizer.save(str(path))
    return path


def _load(checkpoint: Checkpoint, trust: bool, **options: Any) -> tuple[Any, list[str]]:
    """Returns the base model, and the names of the tensors that it has no use for."""
    config = transformers.AutoConfig.from_pretrained(checkpoint.base.folder, trust_remote_code=trust)
    if installed_exporter() == OPTIMUM:
        _apply_rope_parameters(checkpoint, config)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint.base.folder,
        config=config,
        dtype=torch.float32,
        attn_implementation="eager",  # The others leave out features such as soft caps.
        trust_remote_code=trust,
        weights_only=True,  # A pickle could otherwise run code.
        output_loading_info=True,
        **options,
    )
    ignored = sorted(report["unexpected_keys"])
    missing = sorted(report["missing_keys"])  # transformers has filled these with random numbers.
    if missing and not options and any(re.search(WRAPPERS, name) for name in ignored):
        del model
        return _load(checkpoint, trust, key_mapping={f"(?:{WRAPPERS})+": ""})
    if missing:
        raise ModelError(f"{checkpoint.name} has no tensor {missing[0]}, which its config.json calls for.")
    return model.eval(), ignored


def _merge_adapter(model: Any, adapter: Adapter) -> None:
    """Gives each tensor that the adapter changes a parameter of its own, which is then tied to no other."""
    merger = AdapterMerger(adapter)
    parameters = dict(model.named_parameters(remove_duplicate=False))
    merger.refuse_unmerged(merger.names - parameters.keys())
    for name in list(parameters):
        parameter = parameters[name]
        tied_to = next(
            (other for other in parameters if parameters[other] is parameter and other != name), None
        )
        if merger.names & {name, tied_to}:
            module_name, _, attribute = name.rpartition(".")
            module = model.get_submodule(module_name)
            merged = merger.merged(name, parameter.detach().numpy, tied_to, isinstance(module, Conv1D))
            setattr(module, attribute, torch.nn.Parameter(torch.from_numpy(np.asarray(merged, np.float32))))
            if not tied_to:
                del parameters[name]  # This frees the base's tensor.
    model.config.tie_word_embeddings = False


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
    """Scores the last tokens of a window, which depend on all before them."""
    count = min(len(ids) - 1, _MOST_PROBED)
    inputs = torch.tensor([ids[:-1]])
    options = (
        {"logits_to_keep": count} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}
    )
    with torch.no_grad():
        output = model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False, **options)
    rows = zip(output.logits[0, -count:], ids[-count:], strict=True)
    return Probe(ids=ids, log_probs=[row.log_softmax(0)[target].item() for row, target in rows])


def _trace_with_optimum(model: Any, work: Path) -> None:
    from optimum.exporters.onnx import onnx_export_from_model
    from optimum.exporters.onnx.config import TextDecoderOnnxConfig
    from optimum.exporters.tasks import TasksManager
    from optimum.utils import DummyTextInputGenerator, NormalizedTextConfig

    class AnyDecoder(TextDecoderOnnxConfig):  # type: ignore[misc]
        """The export settings for an architecture that optimum does not list."""

        NORMALIZED_CONFIG_CLASS = NormalizedTextConfig
        DUMMY_INPUT_GENERATOR_CLASSES = (DummyTextInputGenerator,)

    task = "text-generation"
    options: dict[str, Any] = {}
    if model.config.model_type not in TasksManager.get_supported_model_type_for_task(task, "onnx"):
        options["custom_onnx_configs"] = {"model": AnyDecoder(model.config, task)}
        options["fn_get_submodels"] = lambda whole: {"model": whole}
    onnx_export_from_model(model, work, task=task, do_validation=False, no_post_process=True, **options)


def _trace_with_transformers(model: Any, work: Path) -> None:
    from transformers.exporters.exporter_onnx import OnnxConfig, OnnxExporter

    # An axis of length 1 would be taken for a fixed one. That also holds for the chunks of a Mamba-2 layer.
    config = model.config.get_text_config()
    chunk_size = getattr(config, "mamba_chunk_size", None) or getattr(config, "chunk_size", None) or 0
    sample = {"input_ids": torch.ones(2, 2 * chunk_size + 7, dtype=torch.int64), "use_cache": False}
    any_shape = {"input_ids": dict.fromkeys((0, 1), torch.export.Dim.AUTO)}
    OnnxExporter().export(model, sample, config=OnnxConfig(dynamic_shapes=any_shape)).save_pretrained(work)


if __name__ == "__main__":
    route, window, work = pickle.load(sys.stdin.buffer)
    if route.checkpoint.adapter:
        # If transformers could import peft, it would itself attach an adapter that lies beside the weights.
        sys.modules["peft"] = None  # type: ignore[assignment]
    try:
        result = main(route, window, work)
    except ModelError as error:
        result = {"refusal": str(error)}
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:  # PyTorch wraps the reason in advice for its own developers.
            cause = cause.__cause__
        result = {"failure": f"{type(cause).__name__}: {cause}"}
    (work / "result.json").write_text(json.dumps(result))
