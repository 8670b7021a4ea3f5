import pytest
import torch

from depthcli.ops import backend, functional

ON_GPU = pytest.param(
    "cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
)


@pytest.fixture(params=[*backend.cpu_kernels(), "fallback", ON_GPU])
def device(request, monkeypatch):
    """Runs the test on each CPU instruction set, the emulated CUDA tiles, the fallback and the GPU."""
    if request.param == "fallback":
        monkeypatch.setattr(functional, "is_native", lambda device_type: False)
    elif request.param == "cuda":
        assert backend.is_native("cuda"), backend.backend("cuda").problem
    else:
        before = backend.cpu_kernel()
        request.addfinalizer(lambda: backend.select_cpu_kernel(before))
        backend.select_cpu_kernel(request.param)
    return torch.device("cuda" if request.param == "cuda" else "cpu")


@pytest.fixture(params=[name for name in backend.cpu_kernels() if name != "emulated-cuda"] or ["torch"])
def instruction_set(request):
    before = backend.cpu_kernel()
    backend.select_cpu_kernel(request.param)
    torch.manual_seed(0)
    yield
    backend.select_cpu_kernel(before)


@pytest.fixture(params=["cpu", ON_GPU])
def native_device(request):
    if backend.backend("cpu").library is None:
        pytest.skip("the native library is not built")
    return torch.device(request.param)


@pytest.fixture
def case():
    def make(shape, device, dtype=torch.float32, seed=0, valid=0.8):
        """A prediction, a target, normals and skewed, off-centre cameras, with holes of every kind."""
        batch, height, width = shape
        random = torch.Generator().manual_seed(seed)

        def uniform(*size):
            return torch.rand(size, generator=random, dtype=torch.float64)

        pred, target = 2 + 0.2 * uniform(*shape), 1.9 + 0.4 * uniform(*shape)
        normals = torch.nn.functional.normalize(uniform(batch, 3, height, width) - 0.5, dim=1)
        unknown = torch.tensor([0, -1, torch.nan, torch.inf], dtype=torch.float64)[(4 * uniform(*shape)).long()]
        target = torch.where(uniform(*shape) < valid, target, unknown)
        normals = torch.where(uniform(batch, 1, height, width) < valid, normals, unknown.clamp(min=0)[:, None])
        intrinsics = torch.tensor([[30, 0.5, width / 2], [0, 35, height / 3], [0, 0, 1]]).double().repeat(batch, 1, 1)
        intrinsics[:, :2] *= 1 + uniform(batch, 2, 1)
        real = functional.COMPUTED_IN[dtype]
        return pred.to(device, dtype).requires_grad_(), *(t.to(device, real) for t in (target, normals, intrinsics))

    return make
