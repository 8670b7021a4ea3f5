import pytest
import torch

import depthcli


class Brightness(depthcli.Network):
    """White is 1 m away and black 4 m. Images that are mostly green are unlike its training ones."""

    def __init__(self, wobble):
        super().__init__()
        self.wobble = wobble

    def forward(self, views):
        depth = (4 - 3 * views.image.mean(1, keepdim=True)) * views.zoom
        # As real relative models do, it rescales each image by what is in it.
        values = 1 / depth / (1 / depth).amax() + (1 / depth).mean() if self.wobble else depth
        return depthcli.Output(values, descriptor=views.image.mean((2, 3)))


@pytest.fixture
def brightness(install, tmp_path_factory):
    """The path of a model file."""
    from depthcli.io.model_file import StoredModel, write_model

    install(depthcli.ModelSpec("brightness", "", Brightness, (depthcli.Option("wobble", False, ""),)))
    install(depthcli.ModelSpec("wobbly", "", lambda: Brightness(wobble=True), kind="inverse", pretrained=True))
    path = tmp_path_factory.mktemp("models") / "brightness.safetensors"
    write_model(
        path, StoredModel(depthcli.ModelCard("brightness", "tests", "depth", fov=63.3), {}, torch.tensor([[1.0, 0, 0]]))
    )
    return path


@pytest.fixture(autouse=True)
def two_threads():
    """With one, files are predicted in turn, and the workers go untested."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
