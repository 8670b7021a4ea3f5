"""Files of pretrained models, from a folder or the Hugging Face hub."""

import os
import re
from pathlib import Path

from depthcli.errors import DepthcliError, Unavailable


def fetch(source: str, filename: str) -> Path:
    """The file in the folder `source`, or in the hub repository of that name.

    A cached file is used as it is, so nothing waits for the network after the first time.
    """
    folder = Path(source).expanduser()
    if folder.is_dir() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        if not (folder / filename).is_file():
            raise DepthcliError(f"{folder / filename}: no such file, and {source!r} is not a hub name like owner/model")
        return folder / filename

    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its retries would bury the one message below
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError, RepositoryNotFoundError

    if isinstance(cached := try_to_load_from_cache(source, filename), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(source, filename))
    except RemoteEntryNotFoundError as error:
        why = " Pickled weights are never loaded." if filename.endswith(".safetensors") else ""
        raise DepthcliError(f"{source}: the repository has no {filename}.{why}") from error
    except GatedRepoError as error:
        raise Unavailable(f"{source} is gated: accept its terms on the hub, then run `hf auth login`.") from error
    except RepositoryNotFoundError as error:
        raise Unavailable(f"{source}: there is no such folder, and the hub shows no such repository.") from error
    except Exception as error:
        raise Unavailable(
            f"{source} is not cached and could not be downloaded ({type(error).__name__}). With a network, run "
            f"`hf download {source}`; or copy its files from https://huggingface.co/{source} to a folder and "
            "name that folder in its place."
        ) from error
