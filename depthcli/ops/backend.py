"""Loads the native libraries, and knows why when one is missing."""

import ctypes
import itertools
import json
import logging
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from depthcli.errors import DepthcliError
from depthcli.ops import registration  # noqa: F401  (the libraries implement the ops defined there)

FOLDER = Path(__file__).parent
REINSTALL = "then reinstall depthcli with `pip install --force-reinstall --no-deps --no-cache-dir .`"
TOOLS = {"cpu": "a C++17 compiler (g++ or clang++)", "cuda": "the CUDA toolkit that matches your driver"}


@dataclass(frozen=True)
class Backend:
    library: ctypes.CDLL | None
    problem: str | None = None
    remedy: str | None = None


def library_path(device_type: str) -> Path:
    return FOLDER / f"libdepthcli_{device_type}.so"


@cache
def backend(device_type: str) -> Backend:
    if os.environ.get("DEPTHCLI_KERNEL") == "torch":
        return Backend(None, "DEPTHCLI_KERNEL is set to torch", "unset DEPTHCLI_KERNEL")
    if device_type not in TOOLS:
        return Backend(None, f"there is no native kernel for {device_type} devices")
    remedy = f"install {TOOLS[device_type]}, {REINSTALL}"
    if not library_path(device_type).exists():
        return Backend(None, _build_problem(device_type), remedy)
    if device_type == "cuda" and not torch.cuda.is_available():
        return Backend(None, "the CUDA kernels are compiled, but torch sees no GPU")
    try:
        library = ctypes.CDLL(str(library_path(device_type)))
    except OSError as error:
        return Backend(None, f"the native library does not load: {error}", remedy)
    if device_type == "cuda":
        library.depthcli_cuda_problem.restype = ctypes.c_char_p
        if problem := library.depthcli_cuda_problem():
            return Backend(None, f"the CUDA kernels cannot run here: {problem.decode()}", remedy)
    elif name := os.environ.get("DEPTHCLI_KERNEL"):
        _select(library, name)
    return Backend(library)


def _build_problem(device_type: str) -> str:
    report = FOLDER / "build.json"
    problem = json.loads(report.read_bytes())[device_type] if report.exists() else None
    return f"at install, {problem}" if problem else "the native library has not been built"


@cache
def _is_native(device_type: str) -> bool:
    found = backend(device_type)
    if found.library is None:
        logging.getLogger("depthcli").warning(
            "Using the slower plain-torch ops: %s. `depthcli doctor` says more.", found.problem
        )
    return found.library is not None


def is_native(device_type: str) -> bool:
    """Whether the native kernels run on this kind of device. Says so once if they do not."""
    return _is_native(device_type)


# What torch.compiler.assume_constant_result sets; calling it would import the compiler, for a second.
is_native._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _kernel_names(library: ctypes.CDLL) -> list[str]:
    library.depthcli_kernel_name.restype = ctypes.c_char_p
    names = (library.depthcli_kernel_name(ctypes.c_size_t(index)) for index in itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def _select(library: ctypes.CDLL, name: str) -> None:
    names = _kernel_names(library)
    if name not in names:
        raise DepthcliError(f"DEPTHCLI_KERNEL: this processor runs {', '.join(names)} and torch, not {name}")
    library.depthcli_select_kernel(ctypes.c_size_t(names.index(name)))


def cpu_kernels() -> list[str]:
    """The CPU kernels that this processor runs, fastest first."""
    library = backend("cpu").library
    return _kernel_names(library) if library else []


def cpu_kernel() -> str | None:
    library = backend("cpu").library
    return _kernel_names(library)[library.depthcli_selected_kernel()] if library else None


def select_cpu_kernel(name: str) -> None:
    if library := backend("cpu").library:
        _select(library, name)


def runs_natively(*tensors: Tensor | None) -> bool:
    """Whether all the native layers take these: float32 on a CPU, with no gradient, autocast or tracing."""
    return not any(t.requires_grad for t in tensors if t is not None) and are_native(*tensors)


def are_native(*tensors: Tensor | None) -> bool:
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    return (
        not (is_traced or torch.is_autocast_enabled("cpu"))
        and all(t.is_cpu and t.dtype == torch.float32 for t in tensors if t is not None)
        and backend("cpu").library is not None
    )
