"""Picks the precision in which a network runs."""

from dataclasses import replace

import torch

from depthcli.errors import UsageError
from depthcli.ops.backend import backend
from depthcli.ops.devices import Compute, pick_compute
from depthcli.ops.int8 import int8_kernel
from depthcli.plugin.network import Network


def choose_compute(network: Network, device: str | torch.device | None, precision: str | None) -> Compute:
    """Quantises the network's frozen layers, where that is asked for or fastest."""
    compute = pick_compute(device, None if precision == "int8" else precision, network.bfloat16_safe)
    is_auto, is_native = (
        precision in (None, "auto"),
        compute.device.type == "cpu" and backend("cpu").library is not None,
    )
    trains = any(weight.requires_grad for weight in network.parameters())
    # Much of a training step stays in floats, so there bfloat16 gains more than int8.
    wanted = precision == "int8" or (is_auto and not (trains and compute.dtype == torch.bfloat16))
    if wanted and is_native and int8_kernel() and (network.trains_in_int8 or not trains) and network.quantise():
        return replace(compute, dtype=torch.float32, quantised=True)
    if precision == "int8":
        raise UsageError("int8 is for dino and depth-anything, on an x86 CPU with AVX2 and the native kernels.")
    if is_auto and is_native and network.convolves_natively and not trains:
        return replace(compute, dtype=torch.float32)
    return compute
