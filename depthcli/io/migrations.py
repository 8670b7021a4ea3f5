"""The format version of model files, run folders and ONNX metadata, and the steps up from each earlier one."""

import base64
from collections.abc import Callable
from typing import Any

from depthcli.errors import DepthcliError

FORMAT_VERSION = 2
Header = dict[str, Any]


def _tensors_from_1(header: Header) -> Header:
    """Format 2 records a checksum of the tensors."""
    return header | {"checksum": None}


def _state_from_1(header: Header) -> Header:
    """Format 2 records the settings and the data, so that resuming notices a change in either."""
    terms = {"settings": None, "data": None}
    return _tensors_from_1(header) | terms


def _config_from_1(settings: Header) -> Header:
    """Runs of format 1 had none of these steps."""
    return {"check_pairs": False, "anchor": 0, "aspect": 1, "grey": 0, "blur": 0} | settings


def _onnx_from_1(own: Header) -> Header:
    """Format 2 has post-processing in the card, and the descriptors among other records."""
    import safetensors.numpy

    found = safetensors.numpy.load(base64.b64decode(own["familiar"])) if own["familiar"] else {}
    records = safetensors.numpy.save({"descriptors": found["familiar"]} if found else {})
    card = own["card"] | {"edges": "snapped" if own["snap_edges"] else "soft", "ood_threshold": own["familiar_above"]}
    return {"card": card, "records": base64.b64encode(records).decode()}


STEPS: dict[str, tuple[Callable[[Header], Header], ...]] = {
    "model": (_tensors_from_1,),
    "state": (_state_from_1,),
    "config": (_config_from_1,),
    "onnx": (_onnx_from_1,),
}
"""For each kind of file, the step from format 1, from format 2, and so on."""


def migrate(what: str, header: Header, source: object) -> Header:
    """The header as today's format has it, less its `format` key."""
    version = header.get("format")
    if type(version) is not int or version < 1:
        raise DepthcliError(f"{source}: {version!r} is not a format version.")
    if version > FORMAT_VERSION:
        raise DepthcliError(
            f"{source}: it has format {version}, and this depthcli reads up to {FORMAT_VERSION}. Upgrade depthcli."
        )
    header = {name: value for name, value in header.items() if name != "format"}
    for step in STEPS[what][version - 1 :]:
        header = step(header)
    return header
