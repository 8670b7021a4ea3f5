"""The nearest-neighbour out-of-distribution score (Sun et al., 2022)."""

from torch import Tensor
from torch.nn.functional import normalize

from depthcli.errors import DepthcliError

NEIGHBOURS = 3


def familiarity(descriptor: Tensor | None, training: Tensor | None) -> float | None:
    """The mean cosine between a (1, D) descriptor and the nearest of (N, D) unit ones."""
    if descriptor is None or training is None or not len(training):
        return None
    if training.shape[1] != descriptor.shape[1]:
        raise DepthcliError("The model file's descriptors do not fit its network.")
    cosines = training @ normalize(descriptor[0].float().cpu(), dim=0)
    return float(cosines.topk(min(NEIGHBOURS, len(cosines))).values.mean())
