from pathlib import Path

import numpy as np
import pytest

from depthcli import DepthcliError, read_map
from depthcli.io.maps import png_scale, write_png16
from support import noise_image, save

DEPTH = np.arange(1, 13, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("name", ["a.npy", "a.pfm", "a.tiff", "a.exr"])
def test_float_formats_and_unknown_values(name):
    stored, expected = DEPTH.copy(), DEPTH.copy()
    stored[0], expected[0] = (np.nan, np.inf, -1, 0), 0
    assert np.array_equal(read_map(save(name, stored)), expected)


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif", "a.npy"])
def test_integer_formats(name):
    assert np.array_equal(read_map(save(name, (DEPTH * 5000).astype(np.uint16)), 5000), DEPTH)


@pytest.mark.parametrize(("scale", "order"), [("-0.003922", "<f4"), ("1.0", ">f4")])
def test_a_pfm_scale_gives_only_the_byte_order(scale, order):
    data = f"Pf\n4 3\n{scale}\n".encode() + DEPTH[::-1].astype(order).tobytes()
    assert np.array_equal(read_map(save("a.pfm", data)), DEPTH)


@pytest.mark.parametrize("farthest", [10, 65.535, 65.536, 70, 1e6])
def test_png16_neither_wraps_nor_clips(farthest):
    ramp = np.linspace(0.5, farthest, 1000, dtype=np.float32)[None]
    scale = png_scale(1000, [ramp])
    write_png16(Path("a.png"), ramp, scale)
    found = read_map(Path("a.png"), scale)
    assert found.all() and np.abs(found - ramp)[ramp > 1 / scale].max() <= 0.51 / scale
    assert (scale == 1000) == (farthest < 65.535 or float(ramp.max()) * 1000 <= 65535)


@pytest.mark.parametrize(("stored", "cause"), [(noise_image(), "colour"), (noise_image()[..., 0], "8-bit")])
def test_a_preview_is_not_depth(stored, cause):
    with pytest.raises(DepthcliError, match=rf"a\.png: this is {cause}, like a preview"):
        read_map(save("a.png", stored))


def test_lying_headers_and_pickles():
    np.save("objects.npy", np.array([[{}]], object))
    lying = save("a.npy", DEPTH).read_bytes().replace(b"(3, 4)", b"(99999, 99999)")
    for path in (Path("objects.npy"), save("a.npy", lying), save("a.pfm", b"Pf\n9000 9000\n-1\n1234")):
        with pytest.raises(DepthcliError, match=f"{path}: cannot be read"):
            read_map(path)
