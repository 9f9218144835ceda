"""Finds the parts of what a user names as a model: its config, weights, tokenizer and adapter."""

import re
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path

from ..errors import ModelError, quantized_weights
from ..json_file import Json, read_json
from .adapter import ADAPTER_CONFIG, Adapter
from .config import Config
from .onnx_folder import GENAI_CONFIG, config_from_genai, find_graph, graph_files
from .repository import Repository

_CONFIG = "config.json"
_SAFETENSORS = "model.safetensors", "model.safetensors.index.json"
_WEIGHTS = *_SAFETENSORS, "pytorch_model.bin", "pytorch_model.bin.index.json"
_TOKENIZER = "tokenizer.json"
_TOKENIZER_SETTINGS = "tokenizer_config.json", "special_tokens_map.json"
_VOCABULARY_FILES = "vocab.json", "merges.txt", "vocab.txt", "added_tokens.json"
_SENTENCEPIECE_FILES = "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"
_CHAT_TEMPLATE = "chat_template.jinja"
_MOST_LISTED = 8


@dataclass(frozen=True)
class Checkpoint:
    """A model as the user named it. With an adapter, `base` is the model that the adapter was trained on."""

    name: str
    commit: str | None  # It is that of the named repository, if that is on the Hub.
    base: Repository
    adapter: Adapter | None = None
    graph: Path | None = None  # This is the user's own ONNX graph, which stands in for the weights.
    named_tokenizer: Repository | None = None

    @classmethod
    def locate(
        cls, location: str | PathLike[str], revision: str | None, tokenizer: str | PathLike[str] | None = None
    ) -> "Checkpoint":
        """Returns the checkpoint in a folder or an .onnx file, or else the one with that Hub id."""
        model = fspath(location)
        named_tokenizer = _open_tokenizer(fspath(tokenizer)) if tokenizer else None
        path = Path(model)
        graph = named_graph(path)
        if graph == path:
            return cls(model, None, _folder_of_graph(path), graph=path, named_tokenizer=named_tokenizer)
        named = _open_model(model, revision)
        if named.find(ADAPTER_CONFIG):
            adapter = Adapter.open(named)
            base = named if _has_weights(named) else _base_of(adapter)
            return cls(model, named.commit, base, adapter, named_tokenizer=named_tokenizer)
        if not graph and not named.find(_CONFIG):
            raise _no_config(named)
        return cls(model, named.commit, named, graph=graph, named_tokenizer=named_tokenizer)

    @cached_property
    def config_files(self) -> list[Path]:
        """config.json, and beside an ONNX graph also the config of onnxruntime-genai."""
        return self.base.find_all(_CONFIG, GENAI_CONFIG) if self.graph else [self.base.require(_CONFIG)]

    @cached_property
    def config(self) -> Json:
        """The content of config.json, with the adapter's vocabulary if that has been resized."""
        config: Json = {}
        for path in reversed(self.config_files):
            config |= config_from_genai(path) if path.name == GENAI_CONFIG else read_json(path)
        return self.adapter.with_own_vocabulary(config) if self.adapter else config

    @property
    def text_config(self) -> Json:
        """The config of the text model, which a multimodal checkpoint nests in its own."""
        return self.config | Config(self.config).get("text_config", dict[str, object]())

    @property
    def is_from_genai(self) -> bool:
        """Whether this is a graph that onnxruntime-genai's builder wrote."""
        return any(path.name == GENAI_CONFIG for path in self.config_files)

    @cached_property
    def weight_files(self) -> list[Path]:
        """The base's weights: its ONNX graph, or else safetensors, or else PyTorch's own format."""
        if self.graph:
            return graph_files(self.graph)
        path = next(filter(None, map(self.base.find, _WEIGHTS)), None)
        if path is None:
            raise ModelError(
                f"{self.base.name} has no weights: neither {', '.join(_WEIGHTS)}. "
                "For an ONNX graph, download it and name its .onnx file."
            )
        if path.suffix != ".json":
            return [path]
        shards = sorted(set(read_json(path).get("weight_map", {}).values()))
        if not shards:
            raise ModelError(f"{path} lists no weights.")
        for name in shards:
            if Path(name).name != name:
                raise ModelError(f"{path} names {name!r}, which is outside its folder.")
        return [self.base.require(name) for name in shards]

    @property
    def has_pickled_weights(self) -> bool:
        """Whether the weights are only in PyTorch's own format."""
        return not any(map(self.base.has, _SAFETENSORS)) and _has_weights(self.base)

    @property
    def needs_download(self) -> bool:
        """Whether the weights are on the Hub, and none has been downloaded yet."""
        return bool(self.base.commit) and not any((self.base.folder / name).is_file() for name in _WEIGHTS)

    @cached_property
    def tokenizer(self) -> Repository:
        """Where the tokenizer is: where the user said, or else with the adapter, or else with the base."""
        if self.named_tokenizer:
            return self.named_tokenizer
        if self.adapter and _vocabulary_files(self.adapter.repository):
            return self.adapter.repository
        return self.base

    @cached_property
    def tokenizer_files(self) -> list[Path]:
        """tokenizer.json, or else the older files that it can be made from, and the tokenizer's settings."""
        found = _vocabulary_files(self.tokenizer)
        if not found:
            name = self.tokenizer.name if self.named_tokenizer else self.name
            raise ModelError(
                f"{name} has no tokenizer.json, nor any other file of a tokenizer. Pass --tokenizer with the "
                "folder or the Hub id of the model whose tokenizer it was trained with."
            )
        return found + self.tokenizer.find_all(*_TOKENIZER_SETTINGS)

    @cached_property
    def tokenizer_settings(self) -> list[Json]:
        """The content of tokenizer_config.json and of special_tokens_map.json. An absent file is empty."""
        return [read_json(path) if path else {} for path in map(self.tokenizer.find, _TOKENIZER_SETTINGS)]

    @cached_property
    def tokenizer_model_config_file(self) -> Path | None:
        """The config.json beside a tokenizer that the user has named."""
        return self.named_tokenizer.find(_CONFIG) if self.named_tokenizer else None

    @property
    def tokenizer_model_config(self) -> Json:
        """The config of the model that the tokenizer belongs to, by which transformers chooses its class."""
        path = self.tokenizer_model_config_file
        return read_json(path) if path else self.config

    @cached_property
    def added_tokens_file(self) -> Path | None:
        """added_tokens.json, which transformers reads only if tokenizer_config.json does not list them."""
        is_listed = "added_tokens_decoder" in self.tokenizer_settings[0]
        return None if is_listed else self.tokenizer.find("added_tokens.json")

    @cached_property
    def chat_template_file(self) -> Path | None:
        """The chat template, if it has a file of its own."""
        return self.tokenizer.find(_CHAT_TEMPLATE)

    @cached_property
    def chat_template_files(self) -> dict[str, Path]:
        """The files of chat templates, by the templates' names. They overrule tokenizer_config.json."""
        # An adapter may have been saved with its template, but without the rest of the tokenizer.
        adapters = [self.adapter.repository] if self.adapter and not self.named_tokenizer else []
        for repository in (*adapters, self.tokenizer):
            default = repository.find(_CHAT_TEMPLATE)
            if default:
                for_tools = repository.find("additional_chat_templates/tool_use.jinja")
                return {"default": default} | ({"tool_use": for_tools} if for_tools else {})
            settings = repository.find(_TOKENIZER_SETTINGS[0])
            if repository is not self.tokenizer and settings and read_json(settings).get("chat_template"):
                return {"default": settings}
        is_for_processor = "text_config" in self.config and "chat_template" not in self.tokenizer_settings[0]
        processors = self.tokenizer.find("chat_template.json") if is_for_processor else None
        return {"default": processors} if processors else {}


def named_graph(path: Path) -> Path | None:
    """Returns the ONNX graph that a path stands for: the .onnx file itself, or the graph of a folder."""
    if not path.is_dir():
        return path if path.suffix.lower() == ".onnx" else None
    return None if _is_checkpoint(path) else find_graph(path)


def _is_checkpoint(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (*_WEIGHTS, ADAPTER_CONFIG))


def _open_model(name: str, revision: str | None) -> Repository:
    """Opens a model's folder. A GGUF model is refused as such, since it lacks the files of any other."""
    path = Path(name)
    if path.is_dir():
        is_gguf = any(path.glob("*.gguf")) and not _is_checkpoint(path) and not named_graph(path)
    else:
        is_gguf = path.suffix.lower() == ".gguf"
    if is_gguf:
        raise quantized_weights(name, "GGUF")
    is_named_gguf = not path.exists() and "gguf" in name.lower()  # The Hub's GGUF models are named so.
    try:
        repository = Repository.open(name, revision, (_CONFIG, ADAPTER_CONFIG))
    except ModelError:
        if is_named_gguf:
            raise quantized_weights(name, "GGUF") from None
        raise
    if is_named_gguf and not _has_weights(repository) and not repository.find(ADAPTER_CONFIG):
        raise quantized_weights(name, "GGUF")
    return repository


def _open_tokenizer(name: str) -> Repository:
    path = Path(name)
    if path.name == _TOKENIZER and path.is_file():
        return Repository(name, path.parent)
    return Repository.open(name, None, (_TOKENIZER, _TOKENIZER_SETTINGS[0], _CONFIG))


def _base_of(adapter: Adapter) -> Repository:
    """Opens the model that an adapter names as its base."""
    advice = f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to that model's folder or Hub id."
    if not adapter.base_name:
        raise ModelError(f"{adapter.repository.name} is an adapter that names no base model. {advice}")
    try:
        base = _open_model(adapter.base_name, adapter.base_revision)
        base.require(_CONFIG)
        if base.find(ADAPTER_CONFIG):
            raise ModelError(f"{base.name} holds an adapter too, and fastppl merges only one.")
    except ModelError as error:
        raise ModelError(
            f"{adapter.repository.name} is an adapter, whose base model cannot be opened. {error} {advice}"
        ) from None
    return base


def _folder_of_graph(graph: Path) -> Repository:
    """Returns the folder with a graph's config. Hub repositories keep their graphs one level below that."""
    if not graph.is_file():
        raise ModelError(f"There is no file {graph}.")
    for folder in graph.absolute().parents[:2]:
        if (folder / _CONFIG).is_file() or (folder / GENAI_CONFIG).is_file():
            return Repository(str(graph), folder)
    raise ModelError(f"{graph} has no {_CONFIG} beside it. Copy that of the model that it was made from.")


def _has_weights(repository: Repository) -> bool:
    return any(map(repository.has, _WEIGHTS))


def _vocabulary_files(repository: Repository) -> list[Path]:
    return repository.find_all(_TOKENIZER) or repository.find_all(*_VOCABULARY_FILES, *_SENTENCEPIECE_FILES)


def _no_config(repository: Repository) -> ModelError:
    """Returns the error for a folder that is no model. A trainer's folder has its checkpoints inside."""
    configs = _CONFIG, ADAPTER_CONFIG, GENAI_CONFIG
    inner = {path.parent.name for name in configs for path in repository.folder.glob(f"*/{name}")}
    if not inner:
        return ModelError(f"{repository.name} has no {_CONFIG}, which fastppl needs.")
    names = sorted(inner, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    example = Path(repository.name) / names[-1]
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED // 2], "...", *names[-_MOST_LISTED // 2 :]]
    return ModelError(
        f"{repository.name} is not a model itself, but holds {', '.join(names)}. Name one, such as {example}."
    )
