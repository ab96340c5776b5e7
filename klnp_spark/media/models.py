"""Which pretrained model a deep view uses, and the revision that pins it. Needs no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from klnp_spark.errors import InputError, PlatformError, did_you_mean

MODELS = {"dinov2": "facebook/dinov2-small", "siglip": "google/siglip-base-patch16-224"}

_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".txt")
_DAY = 86_400  # seconds


@dataclass(frozen=True)
class Model:
    """What an archive records, so that later shots are embedded just as the first were."""

    name: str  # on the hub, or a folder's absolute path
    revision: str  # the hub's commit, or a digest of the folder's files
    width: int
    has_text: bool


def locate(name: str) -> tuple[str, str]:
    """The full name and present revision of a short name in MODELS, a folder or a hub name."""
    folder = Path(name).expanduser()
    if name not in MODELS and (folder.is_dir() or name.startswith(("/", ".", "~"))):
        return str(folder.resolve()), _digest(folder)
    name = MODELS.get(name, name)
    return name, _commit(name, None)


def confirm(name: str, revision: str) -> None:
    """Raise unless this machine can get the model as it was at `revision`."""
    if not Path(name).is_absolute():
        _commit(name, revision)
    elif _digest(Path(name)) != revision:
        raise InputError(
            f"The model in {name} has changed since the view was made, so its vectors would not "
            "match the archive's. Restore the folder, or use this model under a new view."
        )


def _digest(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise InputError(
            f"There is no model in {folder}: it has no config.json. Give a folder that "
            "`save_pretrained` wrote, at the same path on the driver and on every executor."
        )
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES and not path.name.startswith("."):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _commit(name: str, revision: str | None) -> str:
    """The cache answers if the hub cannot, and without asking it if the revision is pinned."""
    from huggingface_hub import constants, errors, hf_hub_download

    # Behind a mirror this is often set to years, and the hub's client overflows past 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY)
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except errors.LocalEntryNotFoundError:
        raise PlatformError(
            f"The model {name} is not in this machine's cache, and the Hugging Face hub cannot be "
            f"reached or refuses it. Check the name and the network, or run `hf download {name} "
            "--local-dir FOLDER` elsewhere and give that folder."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(
            f"The hub no longer has revision {revision} of {name}, which made this view. Copy it "
            "from a machine's Hugging Face cache, or use the model under a new view."
        ) from None
    except errors.HfHubHTTPError, errors.HFValidationError:
        raise InputError(
            f"There is no model {name!r} in a folder or open to you on the Hugging Face hub."
            f"{did_you_mean(name.lower(), [*MODELS, *MODELS.values()])} Give {', '.join(MODELS)}, "
            "a hub name or a folder. A private or gated model needs HF_TOKEN."
        ) from None
    except OSError as error:
        raise PlatformError(
            f"The model {name} cannot be fetched: {error}. Set HF_HOME to a writable folder."
        ) from None
