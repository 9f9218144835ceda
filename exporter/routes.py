"""Decides how a checkpoint becomes a graph, and refuses what is not a causal language model."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from . import families
from .checkpoint.config import Config
from .checkpoint.locate import Checkpoint
from .errors import ModelError
from .families.common import Plan

CHECKED_WINDOW = 2048  # For a traced graph, unless a longer one is asked for.

_MODEL_CLASSES = "AutoModelForCausalLM", "AutoModel"


@dataclass(frozen=True)
class Route:
    checkpoint: Checkpoint
    name: str  # native, optimum or onnx
    plan: Plan | None = None
    need: str | None = None  # what the optimum extra is needed for, if it is
    trusted: bool = False  # transformers may run the code that comes with it

    def files(self) -> list[Path]:
        """Every file that shapes the bundle."""
        source = self.checkpoint
        if source.commit:  # Before gigabytes are downloaded.
            self.require_extra()
        weights, code = source.onnx_files or source.weight_files, source.code_files() if self.trusted else []
        return [source.require("config.json"), *source.tokenizer_files, *weights, *code]

    def require_extra(self) -> None:
        if self.need and not (find_spec("optimum") and find_spec("optimum.exporters") and find_spec("torch")):
            raise ModelError(
                f"{self.checkpoint.name} {self.need}, so it needs the optimum extra. "
                "In this environment, run: pip install 'fastppl[optimum]'"
            )


def choose(checkpoint: Checkpoint, trust_remote_code: bool) -> Route:
    config = Config(checkpoint.config)
    kind, own = config.get("model_type", ""), config.get("auto_map", dict[str, object]())
    family, runs_own = families.FAMILIES.get(kind), trust_remote_code and bool(own.keys() & _MODEL_CLASSES)
    _refuse_other_tasks(checkpoint.name, config, family, runs_own)
    no_tokenizer = None if checkpoint.find("tokenizer.json") else "has no tokenizer.json"
    trusted = trust_remote_code and bool(no_tokenizer)
    if checkpoint.onnx_files:
        return Route(checkpoint, "onnx", need=no_tokenizer, trusted=trusted)
    if runs_own:
        return Route(checkpoint, "optimum", need="is to run its own code", trusted=True)
    if not family:
        return Route(
            checkpoint,
            "optimum",
            need=f"has the model_type {kind!r}, which is not a native family",
            trusted=trusted,
        )
    refuse_own_code(checkpoint, family.model_class)
    plan = families.plan(checkpoint.config)  # Refuses before any weights are downloaded.
    pickled = checkpoint.weight_files[0].suffix != ".safetensors"
    return Route(
        checkpoint, "native", plan, "has only pytorch_model.bin" if pickled else no_tokenizer, trusted
    )


def refuse_own_code(checkpoint: Checkpoint, built_in: str | None) -> None:
    """Many checkpoints carry a copy of a class that transformers has since taken in. That is not run."""
    own = checkpoint.config.get("auto_map") or {}
    named = next(filter(None, map(own.get, _MODEL_CLASSES)), None)
    if named and str(named).rpartition(".")[2] != built_in:
        raise ModelError(
            f"{checkpoint.name} needs code of its own ({named}), and fastppl never runs a model's own code "
            "unasked. If you have read it and trust it, pass --trust-remote-code."
        )


def _refuse_other_tasks(name: str, config: Config, family: families.Family | None, runs_own: bool) -> None:
    classes = [str(each) for each in config.get("architectures", list[object]())]
    label = f"{name} ({', '.join(classes or [config.get('model_type', '')])})"
    if config.get("is_encoder_decoder", False):
        raise ModelError(f"{label} is an encoder-decoder model; fastppl scores causal language models.")
    if any(each.endswith("ForMaskedLM") for each in classes):
        raise ModelError(f"{label} is a masked language model; fastppl scores causal language models.")
    # BLOOM was published under the name of its body, which holds all its weights.
    endings = "ForCausalLM", "LMHeadModel", family.model_class if family else "BloomModel"
    if classes and not runs_own and not any(each.endswith(endings) for each in classes):
        raise ModelError(f"{label} was not saved as a causal language model.")
