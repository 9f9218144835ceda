"""Finds a checkpoint's files, in a folder or on the Hugging Face Hub."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .errors import ModelError
from .files import read_json

TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")


@dataclass(frozen=True)
class Checkpoint:
    """A Hub checkpoint's files are downloaded one by one, when first asked for."""

    name: str
    folder: Path
    commit: str | None = None

    @classmethod
    def locate(cls, model: str, revision: str | None) -> "Checkpoint":
        if Path(model).is_dir():
            return cls(model, Path(model))
        if Path(model).exists():
            raise ModelError(f"{model} is a file. Name a checkpoint folder, a bundle or a Hub id.")
        config = _download(model, "config.json", revision)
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
        if single := self.find("model.safetensors"):
            return [single]
        if index := self.find("model.safetensors.index.json"):
            shards = sorted(set(read_json(index).get("weight_map", {}).values()))
            if outside := [name for name in shards if Path(name).name != name]:
                raise ModelError(f"{index} names {outside[0]!r}, which is outside its folder.")
            return [self.require(name) for name in shards]
        raise ModelError(
            f"{self.name} has no model.safetensors or model.safetensors.index.json. "
            "Only safetensors weights are read; transformers' save_pretrained() writes them."
        )

    def files(self) -> list[Path]:
        """Every file that shapes the bundle."""
        required = [self.require("config.json"), self.require("tokenizer.json")]
        return [*required, *filter(None, map(self.find, TOKENIZER_SETTINGS)), *self.weight_files]

    def find(self, name: str) -> Path | None:
        if (self.folder / name).is_file():
            return self.folder / name
        if self.commit is None or _known_absent(self.name, name, self.commit):
            return None
        return _download(self.name, name, self.commit)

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
        return Path(hf_hub_download(repo, name, revision=revision))
    except errors.HFValidationError:
        raise ModelError(f"{repo} is neither a folder nor a valid Hub id.") from None
    except errors.LocalEntryNotFoundError as error:
        # A mirror's 404 lacks the Hub's error code, and so arrives here.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if constants.HF_HUB_OFFLINE or status == 404:
            return None
        raise ModelError(
            f"{repo} is not a folder, and the Hub did not serve its {name} ({error.__cause__}). "
            "Check the name and the network, or set HF_HUB_OFFLINE=1 to use cached files alone."
        ) from None
    except errors.EntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        raise ModelError(f"{repo} has no revision {revision!r} on the Hub.") from None
    except errors.RepositoryNotFoundError:
        raise ModelError(
            f"{repo} is neither a folder nor a Hub model that you can read. "
            "For a private or gated model, set HF_TOKEN or run `hf auth login`."
        ) from None
    except Exception as error:  # The transport's own errors differ between huggingface_hub's versions.
        raise ModelError(f"Could not download {name} of {repo}: {error}") from None
