"""`depth-anything` needs transformers only to be fine-tuned."""

from depthcli import Network
from depthcli_hub.loading import warn_of_licence
from depthcli_hub.network import HubNetwork
from depthcli_mono.depth_anything.network import DepthAnything


def build(source: str, output: str | None, metres: bool, blueprint: str | None) -> Network:
    if metres or output:
        return HubNetwork(source, output, metres, blueprint)
    warn_of_licence(source)
    return DepthAnything(source)
