"""What the nearest training images say about an image. Descriptors are (B, D), against (N, D) unit ones."""

from torch import Tensor
from torch.nn.functional import normalize

from depthcli.errors import DepthcliError
from depthcli.io.model_file import StoredModel

NEIGHBOURS = 3
TEMPERATURE = 0.04


def _cosines(descriptor: Tensor, training: Tensor) -> Tensor:
    if training.shape[1] != descriptor.shape[1]:
        raise DepthcliError("The model file's descriptors do not fit its network.")
    return normalize(descriptor.float().cpu()) @ training.T


def familiarity(descriptor: Tensor | None, stored: StoredModel) -> float | None:
    """The nearest-neighbour out-of-distribution score (Sun et al., 2022): the mean cosine to the nearest few."""
    if descriptor is None or stored.descriptors is None or not len(stored.descriptors):
        return None
    cosines = _cosines(descriptor, stored.descriptors)[0]
    return float(cosines.topk(min(NEIGHBOURS, len(cosines))).values.mean())


def with_scene_scale(depth: Tensor, descriptor: Tensor | None, stored: StoredModel) -> Tensor:
    """Corrects the scale as it was for the training images that this one is like, by kernel regression."""
    if descriptor is None or stored.descriptors is None or stored.log_scales is None:
        return depth
    weights = (_cosines(descriptor, stored.descriptors) / TEMPERATURE).softmax(1)
    return depth * (weights * stored.log_scales).sum(1).exp()[:, None, None]
