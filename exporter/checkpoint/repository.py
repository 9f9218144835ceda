"""A folder of a model's files, on disk or on the Hugging Face Hub."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import ModelError
from ..json_file import refuse_lfs_pointer
from ..progress import has_terminal, show_elapsed


@dataclass(frozen=True)
class Repository:
    """A folder of files. One on the Hub has a `commit`, and each file is downloaded when first asked for."""

    name: str
    folder: Path
    commit: str | None = None

    @classmethod
    def open(cls, name: str, revision: str | None, markers: Sequence[str]) -> "Repository":
        """Returns the folder `name`, or else the Hub's repository, which must have one of the `markers`."""
        if Path(name).is_dir():
            return cls(name, Path(name))
        if Path(name).exists():
            raise ModelError(f"{name} is a file. Name its folder.")
        found = next(filter(None, (_download(name, marker, revision) for marker in markers)), None)
        if found is None:
            raise ModelError(
                f"{name} is not a folder, and no model of that name{f' at {revision}' if revision else ''} "
                f"has a {markers[0]} on the Hub (or in the Hub cache, when offline)."
            )
        # A snapshot folder is named after its commit, which pins every later download.
        return cls(name, found.parent, found.parent.name)

    def has(self, name: str) -> bool:
        """Tells whether the file `name` exists, without downloading it."""
        if (self.folder / name).is_file():
            return True
        if not self.commit or _known_absent(self.name, name, self.commit):
            return False
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        try:
            get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.commit))
        except Exception:  # A download explains the error, or records that the file is absent.
            return self.find(name) is not None
        return True

    def find(self, name: str) -> Path | None:
        """Returns the file `name`, or None if there is no such file."""
        path = self.folder / name if (self.folder / name).is_file() else None
        if not path and self.commit and not _known_absent(self.name, name, self.commit):
            path = _download(self.name, name, self.commit)
        if path:
            refuse_lfs_pointer(path)
        return path

    def find_all(self, *names: str) -> list[Path]:
        """Returns those of these files that exist."""
        return list(filter(None, map(self.find, names)))

    def require(self, name: str) -> Path:
        """Returns the file `name`. Raises ModelError if there is no such file."""
        path = self.find(name)
        if path is None:
            raise ModelError(f"{self.name} has no {name}, which fastppl needs.")
        return path

    def code_files(self) -> list[Path]:
        """Returns the Python files that come with the model."""
        if self.commit:
            from huggingface_hub import snapshot_download

            with suppress(Exception):  # Offline, the files at hand serve. transformers names any it lacks.
                snapshot_download(self.name, revision=self.commit, allow_patterns="*.py")
        return sorted(self.folder.glob("*.py"))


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
        f"{repo} is not a folder, and the Hub denies access to it. If it is a gated model, accept its "
        f"licence on its page, https://huggingface.co/{repo}, and wait until access is granted. Then set "
        "HF_TOKEN to a token of that account which may read gated repositories, or run `hf auth login`."
    )
