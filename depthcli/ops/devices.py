"""Where and in what precision networks run."""

from dataclasses import dataclass

import torch

from depthcli.errors import UsageError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def pick_device(name: str | torch.device | None = None) -> torch.device:
    best = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if name in (None, "auto"):
        return best
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"{name!r} is not a device. Use cpu, cuda, cuda:N or mps.") from None
    present = device.type == best.type and (device.index or 0) < torch.accelerator.device_count()
    if device.type != "cpu" and not present:
        raise UsageError(f"torch sees no {device} device here. `depthcli doctor` lists what it sees.")
    return device


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Does not wait for a CUDA device. Apple's GPUs could read a temporary after it is freed, so they do wait."""
    if device.type != "cuda":
        return tensor.to(device)
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    pinned.numpy()[...] = tensor.numpy()  # torch's copy would start a team of threads from each loader
    return pinned.to(device, non_blocking=True)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype
    quantised: bool = False

    @property
    def precision(self) -> str:
        return "int8" if self.quantised else str(self.dtype).removeprefix("torch.")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype != torch.float32)


def pick_compute(device: str | torch.device | None, precision: str | None, bfloat16_safe: bool) -> Compute:
    chosen = pick_device(device)
    if precision in (None, "auto"):
        precision = "bfloat16" if bfloat16_safe and has_fast_bfloat16(chosen) else "float32"
    if precision not in DTYPES:
        raise UsageError(f"The precision must be auto, float32 or bfloat16, not {precision!r}.")
    return Compute(chosen, DTYPES[precision])
