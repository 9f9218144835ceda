"""Decides how a checkpoint becomes a graph, and refuses what is not a causal language model."""

import re
from dataclasses import dataclass
from pathlib import Path

from . import families
from .bundle import FUSED_VERSION, GRAPH_VERSION, TOKENIZER
from .checkpoint.adapter import ADAPTER_CONFIG
from .checkpoint.config import Config
from .checkpoint.locate import Checkpoint
from .checksums import files_digest
from .errors import ModelError, quantized_weights
from .families.common import ModelSpec
from .traced.exporters import OPTIMUM, TRANSFORMERS, exporters_for, installed_exporter

_CHECKED_WINDOW = 2048  # A traced graph is checked up to this length, unless a longer one is asked for.
# Raise this number with a change to CUDA's graphs that alters only their speed. Unlike GRAPH_VERSION, it
# renews the cached bundles and lets stopped runs resume.
_CUDA_GRAPHS = "cuda2"
_MODEL_CLASSES = "AutoModelForCausalLM", "AutoModel"
# Such a class has put another head in the place of the one that predicts tokens.
_OTHER_TASK = re.compile(r".*For(?!CausalLM|ConditionalGeneration)[A-Z].*")
# BLOOM was published under the name of its body, which holds all its weights.
_CAUSAL_CLASS = re.compile(
    r".*(ForCausalLM.*|ForConditionalGeneration|LMHeadModel|DoubleHeadsModel|BloomModel)"
)


@dataclass(frozen=True)
class Route:
    """The way from a checkpoint to a graph: `native`, `traced` by PyTorch, or from its own `onnx` file."""

    checkpoint: Checkpoint
    name: str
    spec: ModelSpec | None = None  # Only the native route has one.
    why_torch: str | None = None  # If PyTorch is needed, this says why, after the model's name.
    trusted: bool = False  # transformers may run the code that comes with the checkpoint.
    runs_own_model: bool = False  # The model's class is among that code.

    def files(self) -> list[Path]:
        """Returns every file that shapes the bundle, and downloads those that are not at hand."""
        checkpoint = self.checkpoint
        if checkpoint.needs_download:
            self.require_extra()  # This refuses before gigabytes are downloaded.
        files = [*checkpoint.config_files, *checkpoint.tokenizer_files, *checkpoint.weight_files]
        if checkpoint.adapter:
            files += checkpoint.adapter.files
        if self.trusted:
            for repository in dict.fromkeys((checkpoint.base, checkpoint.tokenizer)):
                files += repository.code_files()
        return files

    def require_extra(self) -> None:
        """Raises ModelError unless an extra is installed that can do what the route needs of PyTorch."""
        if not self.why_torch:
            return
        installed = installed_exporter()
        extras = [TRANSFORMERS, OPTIMUM]
        if self.name == "traced" and not self.runs_own_model:
            extras = exporters_for(self.checkpoint.config.get("model_type", ""))
        if installed in extras:
            return
        if not extras:
            refuse_own_code(self.checkpoint, None)
            raise ModelError(
                f"{self.checkpoint.name} {self.why_torch}, and neither transformers nor optimum can export "
                "that as a causal language model. So fastppl has no route for it."
            )
        needs = f"{self.checkpoint.name} {self.why_torch}, so it needs the {extras[0]} extra"
        install = f"pip install 'fastppl[{extras[0]}]'"
        if installed:
            raise ModelError(
                f"{needs}. This environment has the {installed} extra, and the two need different versions "
                f"of transformers. In a new environment, run: {install}"
            )
        raise ModelError(f"{needs}. In this environment, run: {install}")


class ExportJob:
    """All that decides a bundle's content.

    A graph that PyTorch has a hand in is checked up to `window`. `chat_template` is the source of a template
    that takes the place of the model's own.
    """

    def __init__(
        self,
        route: Route,
        precision: str,
        device: str,
        window: int | None,
        rules: int,
        chat_template: str | None = None,
    ) -> None:
        if precision != "fp32" and route.name == "onnx":
            raise ModelError(
                f"{route.checkpoint.name} is an ONNX graph, and runs as it is. Leave out --precision."
            )
        if precision != "fp32" and not route.spec:
            raise ModelError(
                f"{precision} is not available for {route.checkpoint.name}, whose graph is traced: "
                "only the native families have it. Use --precision fp32."
            )
        self.route = route
        self.precision = precision
        self.device = device
        self.window = _CHECKED_WINDOW if route.spec else max(window or 0, _CHECKED_WINDOW)
        self.rules = rules
        self.chat_template = chat_template
        self.fingerprint = files_digest(route.files(), "own code" if route.trusted else "")

    def graphs_name(self, fused: bool) -> str:
        """Returns the start of the bundle's name in the cache. Under the first rules that was all of it."""
        window = "" if self.route.spec else f"-w{self.window}"
        device = _CUDA_GRAPHS if self.device == "cuda" else self.device
        name = f"{self.fingerprint[:32]}-{self.precision}-{device}{window}-v{GRAPH_VERSION}"
        return f"{name}-fused{FUSED_VERSION}" if fused else name

    def cache_name(self) -> str:
        """Returns the bundle's name in the cache."""
        checkpoint = self.route.checkpoint
        # The rules also read these files. The fingerprint leaves them out, as runs know their model by it.
        others = (
            checkpoint.added_tokens_file,
            checkpoint.chat_template_file,
            checkpoint.tokenizer_model_config_file,
        )
        files = [*filter(None, others), *checkpoint.chat_template_files.values()]
        digest = files_digest(files, repr(self.chat_template))
        return f"{self.graphs_name(fused=self.precision == 'int8')}-r{self.rules}-{digest[:8]}"


def choose_route(checkpoint: Checkpoint, trust_remote_code: bool) -> Route:
    """Returns the checkpoint's route. Raises ModelError if fastppl cannot score that model rightly."""
    config = Config(checkpoint.config)
    model_type = config.get("model_type", "")
    family = families.FAMILIES.get(model_type)
    own_classes = config.get("auto_map", dict[str, object]())
    runs_own_code = trust_remote_code and any(name in own_classes for name in _MODEL_CLASSES)
    _refuse_other_tasks(checkpoint.name, config, is_native=bool(family), own_code=runs_own_code)
    if not checkpoint.graph:
        _refuse_quantized(checkpoint)
    why_torch = None if checkpoint.tokenizer.find(TOKENIZER) else "has no tokenizer.json"
    trusted = trust_remote_code and why_torch is not None
    if checkpoint.graph:
        return Route(checkpoint, "onnx", why_torch=why_torch, trusted=trusted)
    if runs_own_code:
        why_torch = "is to run its own code"
        return Route(checkpoint, "traced", why_torch=why_torch, trusted=True, runs_own_model=True)
    if not family:
        why_torch = f"has the model_type {model_type!r}, which is not a native family"
        return Route(checkpoint, "traced", why_torch=why_torch, trusted=trusted)
    refuse_own_code(checkpoint, family.model_class)
    spec = families.read_spec(checkpoint.config)  # This refuses before any weights are downloaded.
    if checkpoint.has_pickled_weights:
        why_torch = "has only pytorch_model.bin"
    return Route(checkpoint, "native", spec, why_torch, trusted)


def refuse_own_code(checkpoint: Checkpoint, built_in_class: str | None) -> None:
    """Raises ModelError if the checkpoint needs a model class of its own.

    Many checkpoints carry a copy of a class that transformers has since taken in. That copy is not run.
    """
    own_classes = checkpoint.config.get("auto_map") or {}
    named = next(filter(None, map(own_classes.get, _MODEL_CLASSES)), None)
    if named and str(named).rpartition(".")[2] != built_in_class:
        raise ModelError(
            f"{checkpoint.name} needs code of its own ({named}), and fastppl never runs a model's own code "
            "unasked. If you have read it and trust it, pass --trust-remote-code."
        )


def _refuse_quantized(checkpoint: Checkpoint) -> None:
    config = checkpoint.text_config
    settings = config.get("quantization_config") or config.get("quantization")
    if not settings:
        return
    method = Config(settings).get("quant_method", "") if isinstance(settings, dict) else ""
    kind = "MLX" if config.get("quantization") else method or "its config.json has a quantization_config"
    error = quantized_weights(checkpoint.base.name, kind)
    if checkpoint.adapter:
        raise ModelError(
            f"{checkpoint.name} is an adapter. Its base {error} To score the adapter on the unquantized "
            f"model, name that as base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
    raise error


def _refuse_other_tasks(model: str, config: Config, is_native: bool, own_code: bool) -> None:
    classes = [str(name) for name in config.get("architectures", list[object]())]
    label = f"{model} ({', '.join(classes or [config.get('model_type', '')])})"
    if config.get("is_encoder_decoder", False):
        raise ModelError(f"{label} is an encoder-decoder model; fastppl scores causal language models.")
    if any(name.endswith("ForMaskedLM") for name in classes):
        raise ModelError(f"{label} is a masked language model; fastppl scores causal language models.")
    # A native family's body alone will do if its embeddings are tied. Otherwise the head is found missing.
    is_causal = [
        not _OTHER_TASK.fullmatch(name) if is_native else _CAUSAL_CLASS.fullmatch(name) for name in classes
    ]
    if classes and not own_code and not any(is_causal):
        raise ModelError(f"{label} was not saved as a causal language model.")
