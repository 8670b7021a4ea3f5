"""The format version of model files and run folders."""

from depthcli.errors import DepthcliError

FORMAT_VERSION = 1


def check_version(version: object, source: object) -> None:
    if version != FORMAT_VERSION:
        raise DepthcliError(
            f"{source}: it has format {version!r}, and this depthcli reads format {FORMAT_VERSION}. Upgrade depthcli."
        )
