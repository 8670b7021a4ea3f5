"""Builds the native libraries with ninja. Everything else about the package is in pyproject.toml.

torch is never imported: its headers and libraries are enough, and under pip's build isolation they
can be found on disk, which spares downloading a second copy of several gigabytes.
"""

import json
import os
import platform
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).resolve().parent / "csrc"
PACKAGE = Path("depthcli", "ops")
REPORT = "build.json"

HOST_FLAGS = "-std=c++17 -O3 -fPIC -fvisibility=hidden -fno-math-errno -fno-trapping-math -Wall"
OLDEST_TORCH = "-DTORCH_TARGET_VERSION=0x020b000000000000"  # 2.11
AVX2 = "-mavx2 -mfma -mprfchw"
X86_KERNELS = {"avx512": f"{AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl", "avx2": AVX2}
INT8_KERNELS = {
    "vnni": X86_KERNELS["avx512"] + " -mavx512vnni",
    "avx_vnni": f"{AVX2} -DDEPTHCLI_AVX_VNNI",
    "avx2": AVX2,
}
# Machine code for Turing to Hopper, and PTX that the driver compiles for anything newer.
CUDA_TARGETS = (
    "-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80 "
    "-gencode=arch=compute_90,code=[sm_90,compute_90]"
)


def find_torch() -> Path | None:
    spec = find_spec("torch")
    folders = [Path(spec.origin).parent] if spec and spec.origin else []
    folders += [Path(sysconfig.get_path("platlib"), "torch"), Path(site.getusersitepackages(), "torch")]
    marker = "include/torch/csrc/stable/tensor_struct.h"
    return next((folder for folder in folders if (folder / marker).exists()), None)


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("nvcc", path=f"{home}/bin{os.pathsep}{os.environ.get('PATH', '')}")


def quoted(path: Path | str) -> str:
    return shlex.quote(str(path)).replace("$", "$$")


def ninja_file(compiler: str, nvcc: str | None, torch: Path) -> str:
    bindings = f"-isystem {quoted(torch / 'include')} {OLDEST_TORCH}"
    link = f"-shared -L{quoted(torch / 'lib')} -ltorch_cpu"
    lines = [
        f"rule compile\n  command = {compiler} {HOST_FLAGS} $flags -MD -MF $out.d -c $in -o $out",
        "  depfile = $out.d",
        f"rule link\n  command = {compiler} $in $flags -o $out",
    ]

    def build(output: str, rule: str, inputs: list[Path] | list[str], flags: str) -> str:
        paths = " ".join(str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:") for path in inputs)
        lines.append(f"build {output}: {rule} {paths}\n  flags = {flags}")
        return output

    is_x86 = platform.machine() == "x86_64"
    float_kernels = {"portable": "", **(X86_KERNELS if is_x86 else {})}
    objects = [
        build("cpu.o", "compile", [SOURCE / "cpu/library.cpp"], bindings),
        build("int8_ops.o", "compile", [SOURCE / "cpu/int8_ops.cpp"], bindings),
        build("layers_ops.o", "compile", [SOURCE / "cpu/layers_ops.cpp"], bindings),
        build("fusion_ops.o", "compile", [SOURCE / "cpu/fusion_ops.cpp"], bindings),
        build("emulator.o", "compile", [SOURCE / "cpu/emulated_cuda.cpp"], "-O2 -DDEPTHCLI_TARGET=emulator"),
    ]
    for source, kernels in (
        ("rows", float_kernels),
        ("layers", float_kernels),
        ("fusion", float_kernels),
        ("int8", INT8_KERNELS if is_x86 else {}),
    ):
        for name, flags in kernels.items():
            names = f"-DDEPTHCLI_TARGET={name} -DDEPTHCLI_KERNEL=kernel_{name}"
            objects.append(build(f"{source}_{name}.o", "compile", [SOURCE / f"cpu/{source}.cpp"], f"{flags} {names}"))
    build("libdepthcli_cpu.so", "link", objects, link)

    if nvcc:
        lines += [
            f"rule nvcc\n  command = {quoted(nvcc)} -std=c++17 -O3 $flags -MD -MF $out.d -c $in -o $out",
            "  depfile = $out.d",
            f"rule nvcc_link\n  command = {quoted(nvcc)} $in $flags -o $out",
            f"rule empty_library\n  command = {compiler} -shared -x c++ /dev/null -Wl,-soname,$out -o $out",
        ]
        device_flags = f"{CUDA_TARGETS} -Xcompiler=-fPIC,-fvisibility=hidden -DDEPTHCLI_TARGET=gpu"
        objects = [
            build("cuda.o", "compile", [SOURCE / "cuda/library.cpp"], f"{bindings} -DUSE_CUDA"),
            build("launch.o", "nvcc", [SOURCE / "cuda/launch.cu"], device_flags),
        ]
        # A CPU-only torch has no libtorch_cuda. Linking an empty one records the dependency all
        # the same, and the real one meets it at run time.
        stand_in = build("libtorch_cuda.so", "empty_library", [], "")
        flags = f"{link} -Xlinker=--no-as-needed,./{stand_in}"
        build("libdepthcli_cuda.so", "nvcc_link", [*objects, "|", stand_in], flags)
    return "\n".join(lines) + "\n"


class BuildNative(build_ext):
    """Builds what it can, and records why for the rest, so that the install always succeeds."""

    def run(self) -> None:
        destination = PACKAGE if self.inplace or self.editable_mode else Path(self.build_lib, PACKAGE)
        destination.mkdir(parents=True, exist_ok=True)
        problems = {}
        for device in ("cpu", "cuda"):
            library = f"libdepthcli_{device}.so"
            (destination / library).unlink(missing_ok=True)
            problems[device] = self.compile(library)
            if problems[device]:
                self.warn(f"{library} was not built: {problems[device]}")
            else:
                shutil.copy(Path(self.build_temp, library), destination)
        (destination / REPORT).write_text(json.dumps(problems, indent=2), encoding="utf-8")

    def compile(self, library: str) -> str | None:
        compiler, nvcc, torch = os.environ.get("CXX", "c++"), find_nvcc(), find_torch()
        if sys.platform == "win32":
            return "the kernels need GCC or Clang; on Windows, install under WSL"
        if not shutil.which(shlex.split(compiler)[0]):
            return f"no C++ compiler was found (looked for {compiler!r})"
        if torch is None:
            return "the headers of torch 2.11 or newer were not found"
        if "cuda" in library and nvcc is None:
            return "nvcc was not found"
        folder = Path(self.build_temp)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "build.ninja").write_text(ninja_file(compiler, nvcc, torch), encoding="utf-8")
        done = subprocess.run([sys.executable, "-m", "ninja", library], cwd=folder, capture_output=True, text=True)
        output = (done.stdout + done.stderr).strip()
        print(output)
        if done.returncode == 0:
            return None
        errors = [line for line in output.splitlines() if "error" in line.lower()]
        return f"compiling failed: {(errors or output.splitlines()[-1:])[0][:300]}"

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


setup(
    ext_modules=[Extension("depthcli.ops.native_libraries", sources=[], py_limited_api=True)],
    cmdclass={"build_ext": BuildNative},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
    setup_requires=[] if find_torch() else ["torch>=2.11"],
)
