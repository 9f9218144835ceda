"""Finds a checkpoint's files, in a folder or on the Hugging Face Hub."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..json_file import read_json, refuse_lfs_pointer
from ..progress import has_terminal, show_elapsed

TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

_ADAPTER = "adapter_config.json"
_ONNX = ("model.onnx", "decoder_model.onnx", "decoder_model_merged.onnx", "onnx/model.onnx")
_TOKENIZER_PARTS = (
    *("vocab.json", "merges.txt", "vocab.txt", "added_tokens.json"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
)


@dataclass(frozen=True)
class Checkpoint:
    """A Hub checkpoint's files are downloaded one by one, when first asked for."""

    name: str
    folder: Path
    commit: str | None = None

    @classmethod
    def locate(cls, model: str, revision: str | None) -> "Checkpoint":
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
    def config(self) -> dict[str, Any]:
        return read_json(self.require("config.json"))

    @cached_property
    def weight_files(self) -> list[Path]:
        """In safetensors if there are such, and otherwise in PyTorch's own format."""
        for name in WEIGHTS:
            if not (path := self.find(name)):
                continue
            if not name.endswith(".json"):
                return [path]
            if not (shards := sorted(set(read_json(path).get("weight_map", {}).values()))):
                raise ModelError(f"{path} lists no weights.")
            if outside := [name for name in shards if Path(name).name != name]:
                raise ModelError(f"{path} names {outside[0]!r}, which is outside its folder.")
            return [self.require(name) for name in shards]
        raise ModelError(f"{self.name} has no weights: neither {', '.join(WEIGHTS)} nor model.onnx.")

    @cached_property
    def onnx_files(self) -> list[Path]:
        """The graph and its data, if this is a folder that optimum wrote and that has no other weights."""
        if (
            self.commit
            or any(map(self.find, WEIGHTS))
            or not (graph := next(filter(None, map(self.find, _ONNX)), None))
        ):
            return []
        data = (self.find(f"{graph.relative_to(self.folder)}{end}") for end in ("_data", ".data"))
        return [graph, *filter(None, data)]

    @cached_property
    def tokenizer_files(self) -> list[Path]:
        whole = self.find("tokenizer.json")
        found = [whole] if whole else list(filter(None, map(self.find, _TOKENIZER_PARTS)))
        if not found:
            raise ModelError(f"{self.name} has no tokenizer.json, nor any other file of a tokenizer.")
        return [*found, *filter(None, map(self.find, TOKENIZER_SETTINGS))]

    @cached_property
    def tokenizer_settings(self) -> list[dict[str, Any]]:
        """The content of each of TOKENIZER_SETTINGS, which is empty where the file is absent."""
        return [read_json(path) if path else {} for path in map(self.find, TOKENIZER_SETTINGS)]

    @cached_property
    def added_tokens_file(self) -> Path | None:
        """transformers reads this file only if tokenizer_config.json does not list the added tokens."""
        is_listed = "added_tokens_decoder" in self.tokenizer_settings[0]
        return None if is_listed else self.find("added_tokens.json")

    @cached_property
    def chat_template_file(self) -> Path | None:
        return self.find("chat_template.jinja")

    def code_files(self) -> list[Path]:
        if self.commit:
            from huggingface_hub import snapshot_download

            with suppress(
                Exception
            ):  # Offline, the files at hand serve. transformers names any that it lacks.
                snapshot_download(self.name, revision=self.commit, allow_patterns="*.py")
        return sorted(self.folder.glob("*.py"))

    def find(self, name: str) -> Path | None:
        path = self.folder / name if (self.folder / name).is_file() else None
        if not path and self.commit and not _known_absent(self.name, name, self.commit):
            path = _download(self.name, name, self.commit)
        if path:
            refuse_lfs_pointer(path)
        return path

    def require(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise ModelError(f"{self.name} has no {name}, which fastppl needs.")


def _known_absent(repo: str, name: str, commit: str) -> bool:
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return try_to_load_from_cache(repo, name, revision=commit) is _CACHED_NO_EXIST


def _download(repo: str, name: str, revision: str | None) -> Path | None:
    """The file's place in the Hub cache, or None if the repository has no such file."""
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
