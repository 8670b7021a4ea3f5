import numpy as np
import pytest
from PIL import Image

from depthcli.io.png import write_png


@pytest.mark.parametrize("shape", [(1, 1), (1, 9, 3), (9, 1), (700, 501), (400, 700, 3), (3, 300_000, 3)])
def test_pillow_reads_back_the_same_values(tmp_path, shape):
    for dtype in (np.uint8, np.uint16)[: 4 - len(shape)]:
        pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)[:, ::-1]
        write_png(tmp_path / "a.png", pixels)
        Image.open(tmp_path / "a.png").verify()
        assert np.array_equal(Image.open(tmp_path / "a.png"), pixels)
