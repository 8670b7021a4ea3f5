"""Picks the precision in which a network runs."""

import torch

from depthcli.errors import UsageError
from depthcli.ops.devices import Compute, pick_compute
from depthcli.ops.int8 import int8_kernel
from depthcli.plugin.network import Network


def choose_compute(network: Network, device: str | torch.device | None, precision: str | None) -> Compute:
    """Quantises the network's frozen layers, where that is asked for or fastest."""
    compute = pick_compute(device, None if precision == "int8" else precision, network.bfloat16_safe)
    trains = any(weight.requires_grad for weight in network.parameters())
    # Much of a training step stays in floats, so there bfloat16 gains more than int8.
    wanted = precision == "int8" or (precision in (None, "auto") and not (trains and compute.dtype == torch.bfloat16))
    possible = compute.device.type == "cpu" and int8_kernel() and (network.trains_in_int8 or not trains)
    if wanted and possible and network.quantise():
        return Compute(compute.device, torch.float32)
    if precision == "int8":
        raise UsageError("int8 is for dino and depth-anything, on an x86 CPU with AVX2 and the native kernels.")
    return compute
