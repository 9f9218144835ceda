"""Finds a checkpoint's files, in a folder or on the Hugging Face Hub."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..errors import ModelError
from ..json_file import Json, read_json, refuse_lfs_pointer
from ..progress import has_terminal, show_elapsed

_ADAPTER = "adapter_config.json"
_WEIGHTS = [name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", ".index.json")]
_ONNX = "model.onnx", "decoder_model.onnx", "decoder_model_merged.onnx", "onnx/model.onnx"
_TOKENIZER_SETTINGS = "tokenizer_config.json", "special_tokens_map.json"
_VOCABULARY_FILES = "vocab.json", "merges.txt", "vocab.txt", "added_tokens.json"
_SENTENCEPIECE_FILES = "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"


@dataclass(frozen=True)
class Checkpoint:
    """A model's files. One from the Hub has a `commit`, and each file is downloaded when first asked for."""

    name: str
    folder: Path
    commit: str | None = None

    @classmethod
    def locate(cls, model: str, revision: str | None) -> "Checkpoint":
        """Returns the checkpoint in the folder `model`, or else the one with that Hub id."""
        checkpoint = cls(model, Path(model)) if Path(model).is_dir() else cls._on_hub(model, revision)
        if checkpoint.find(_ADAPTER):
            raise ModelError(
                f"{model} holds a LoRA or other PEFT adapter ({_ADAPTER}), which fastppl does not apply. "
                "Merge it with PEFT's merge_and_unload(), save the result to a new folder, and score that. "
                "For the model without the adapter, name its base model."
            )
        return checkpoint

    @classmethod
    def _on_hub(cls, model: str, revision: str | None) -> "Checkpoint":
        if Path(model).exists():
            raise ModelError(f"{model} is a file. Name a checkpoint folder, a bundle or a Hub id.")
        config = _download(model, "config.json", revision) or _download(model, _ADAPTER, revision)
        if config is None:
            raise ModelError(
                f"{model} is not a folder, and no model of that name{f' at {revision}' if revision else ''} "
                "has a config.json on the Hub (or in the Hub cache, when offline)."
            )
        # A snapshot folder is named after its commit, which pins every later download.
        return cls(model, config.parent, config.parent.name)

    @cached_property
    def config(self) -> Json:
        """The content of config.json."""
        return read_json(self.require("config.json"))

    @cached_property
    def weight_files(self) -> list[Path]:
        """The files of weights: safetensors if there are such, and otherwise PyTorch's own format."""
        path = next(filter(None, map(self.find, _WEIGHTS)), None)
        if path is None:
            raise ModelError(f"{self.name} has no weights: neither {', '.join(_WEIGHTS)} nor model.onnx.")
        if path.suffix != ".json":
            return [path]
        shards = sorted(set(read_json(path).get("weight_map", {}).values()))
        if not shards:
            raise ModelError(f"{path} lists no weights.")
        for name in shards:
            if Path(name).name != name:
                raise ModelError(f"{path} names {name!r}, which is outside its folder.")
        return [self.require(name) for name in shards]

    @property
    def has_pickled_weights(self) -> bool:
        """Whether the weights are only in PyTorch's own format."""
        return self.weight_files[0].suffix != ".safetensors"

    @cached_property
    def onnx_files(self) -> list[Path]:
        """The graph and its data, if this is a folder that optimum wrote and that has no other weights."""
        if self.commit or any(map(self.find, _WEIGHTS)):
            return []
        graph = next(filter(self.find, _ONNX), None)
        return self._find_all(graph, f"{graph}_data", f"{graph}.data") if graph else []

    @cached_property
    def tokenizer_files(self) -> list[Path]:
        """tokenizer.json, or else the older files that it can be made from, and the tokenizer's settings."""
        found = self._find_all("tokenizer.json") or self._find_all(*_VOCABULARY_FILES, *_SENTENCEPIECE_FILES)
        if not found:
            raise ModelError(f"{self.name} has no tokenizer.json, nor any other file of a tokenizer.")
        return found + self._find_all(*_TOKENIZER_SETTINGS)

    @cached_property
    def tokenizer_settings(self) -> list[Json]:
        """The content of tokenizer_config.json and of special_tokens_map.json. An absent file is empty."""
        return [read_json(path) if path else {} for path in map(self.find, _TOKENIZER_SETTINGS)]

    @cached_property
    def added_tokens_file(self) -> Path | None:
        """added_tokens.json, which transformers reads only if tokenizer_config.json does not list them."""
        is_listed = "added_tokens_decoder" in self.tokenizer_settings[0]
        return None if is_listed else self.find("added_tokens.json")

    @cached_property
    def chat_template_file(self) -> Path | None:
        """The chat template, if it has a file of its own."""
        return self.find("chat_template.jinja")

    def code_files(self) -> list[Path]:
        """Returns the Python files that come with the model."""
        if self.commit:
            from huggingface_hub import snapshot_download

            with suppress(Exception):  # Offline, the files at hand serve. transformers names any it lacks.
                snapshot_download(self.name, revision=self.commit, allow_patterns="*.py")
        return sorted(self.folder.glob("*.py"))

    def find(self, name: str) -> Path | None:
        """Returns the file `name`, or None if the checkpoint has no such file."""
        path = self.folder / name if (self.folder / name).is_file() else None
        if not path and self.commit and not _known_absent(self.name, name, self.commit):
            path = _download(self.name, name, self.commit)
        if path:
            refuse_lfs_pointer(path)
        return path

    def require(self, name: str) -> Path:
        """Returns the file `name`. Raises ModelError if the checkpoint has no such file."""
        path = self.find(name)
        if path is None:
            raise ModelError(f"{self.name} has no {name}, which fastppl needs.")
        return path

    def _find_all(self, *names: str) -> list[Path]:
        return list(filter(None, map(self.find, names)))


def _known_absent(repo: str, name: str, commit: str) -> bool:
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return try_to_load_from_cache(repo, name, revision=commit) is _CACHED_NO_EXIST


def _download(repo: str, name: str, revision: str | None) -> Path | None:
    """Returns the file's place in the Hub cache, or None if the repository has no such file."""
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        # On a terminal huggingface_hub shows a bar of its own.
        with nullcontext() if has_terminal() else show_elapsed(f"Downloading {name} of {repo}"):
            return Path(hf_hub_download(repo, name, revision=revision))
    except errors.HFValidationError:
        raise ModelError(f"{repo} is neither a folder nor a valid Hub id.") from None
    except errors.LocalEntryNotFoundError as error:
        # A mirror's 404 lacks the Hub's error code, and so arrives here.
        status = _status(error.__cause__)
        if constants.HF_HUB_OFFLINE or status == 404:
            return None
        if status == 403:
            raise _gated(repo) from None
        raise ModelError(
            f"{repo} is not a folder, and the Hub did not serve its {name} ({error.__cause__}). "
            "Check the name and the network, or set HF_HUB_OFFLINE=1 to use cached files alone."
        ) from None
    except errors.EntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        raise ModelError(f"{repo} has no revision {revision!r} on the Hub.") from None
    except errors.GatedRepoError:
        raise _gated(repo) from None
    except errors.RepositoryNotFoundError:
        raise ModelError(
            f"{repo} is neither a folder nor a Hub model that you can read. "
            "For a private or gated model, set HF_TOKEN or run `hf auth login`."
        ) from None
    except Exception as error:  # The transport's own errors differ between huggingface_hub's versions.
        if _status(error) == 403:
            raise _gated(repo) from None
        raise ModelError(f"Could not download {name} of {repo}: {error}") from None


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _gated(repo: str) -> ModelError:
    return ModelError(
        f"The Hub denies access to {repo}. If it is a gated model, accept its licence on its page, "
        f"https://huggingface.co/{repo}, and wait until access is granted. Then set HF_TOKEN to a token of "
        "that account which may read gated repositories, or run `hf auth login`."
    )
