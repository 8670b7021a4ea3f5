import platform
from importlib.metadata import version
from typing import Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import print_json, print_table
from depthcli.plugin.registry import registry


def _examine() -> dict[str, Any]:
    import torch

    from depthcli.io.files import cache_folder
    from depthcli.ops.backend import backend, cpu_kernel, library_path
    from depthcli.ops.devices import has_fast_bfloat16, pick_device

    cpu, cuda, device = backend("cpu"), backend("cuda"), pick_device()
    return {
        "backend": "native" if cpu.library else "torch",
        "why": cpu.problem or f"the native library is loaded, and runs its {cpu_kernel()} kernel",
        "remedy": cpu.remedy,
        "cuda": {
            "compiled": library_path("cuda").exists(),
            "usable": cuda.library is not None,
            "why": cuda.problem or "the native library is loaded",
            "remedy": cuda.remedy if device.type == "cuda" else None,
        },
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "fast_bfloat16": has_fast_bfloat16(device),
        "threads": torch.get_num_threads(),
        "versions": {"depthcli": version("depthcli"), "torch": torch.__version__, "python": platform.python_version()},
        "cache": str(cache_folder()),
        "plugin_problems": registry().problems,
    }


@click.command("doctor")
@parameters.as_json
def command(as_json: bool) -> None:
    """Say which kernels and devices are in use, why, and how to mend what is not.

    \b
    Example:
      depthcli doctor --json
    """
    found = _examine()
    if as_json:
        print_json(found)
        return
    bfloat16 = "fast" if found["fast_bfloat16"] else "not used"
    rows = [
        ("backend", f"{found['backend']}: {found['why']}"),
        ("to mend it", found["remedy"]),
        ("cuda", found["cuda"]["why"]),
        ("to mend it", found["cuda"]["remedy"]),
        ("device", f"{found['device']}, {found['threads']} threads, bfloat16 {bfloat16}"),
        ("cache", found["cache"]),
        *(("plugin", problem) for problem in found["plugin_problems"]),
    ]
    print_table(["versions", ", ".join(map(" ".join, found["versions"].items()))], (row for row in rows if row[1]))
