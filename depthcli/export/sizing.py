"""The ONNX graphs before and after a network, which let it take a picture of any size.

They are written by hand because the sizes are computed from the picture's, which tracing cannot follow.
"""

from depthcli.geometry.arrays import Size
from depthcli.plugin.network import Network

OPSET = 18
HEADER = f'<ir_version: 10, opset_import: ["" : {OPSET}]>'


def _input_size(network: Network, trained: Size | None) -> str:
    """Network.input_size: from `picture` to `wanted`, both height then width."""
    multiple = network.size_multiple
    if trained and not multiple:
        return f"wanted = Constant <value = float[2] {{{trained[1]}, {trained[0]}}}> ()"
    area = f"Constant <value_float = {float(trained[0] * trained[1])}> ()" if trained else "Identity (pixels)"
    return f"""
        pixels = ReduceProd (picture)
        area = {area}
        step = Constant <value_float = {float(multiple or 1)}> ()
        area_ratio = Div (area, pixels)
        to_area = Sqrt (area_ratio)
        longest = Constant <value_float = {float(network.longest_exported or 2**30)}> ()
        longer_side = ReduceMax (picture)
        to_longest = Div (longest, longer_side)
        shrink = Min (to_area, to_longest)
        exact = Mul (picture, shrink)
        exact_steps = Div (exact, step)
        whole_steps = Round (exact_steps)
        steps = Max (whole_steps, one)
        wanted = Mul (steps, step)"""


def before_network(pictures: list[str], network: Network, trained: Size | None) -> str:
    """From (H, W, 3) bytes and K to what `Views` holds."""
    inputs = ", ".join(f"uint8[height, width, 3] {name}" for name in pictures)
    outputs = ", ".join(f"float[1, 3, h, w] {name}_view" for name in pictures)
    resizes = "".join(
        f"""
        {name}_float = Cast <to = 1> ({name})
        {name}_planes = Transpose <perm = [2, 0, 1]> ({name}_float)
        {name}_batch = Unsqueeze ({name}_planes, first)
        {name}_small = Resize <mode = "linear", antialias = 1, exclude_outside = 1> ({name}_batch, , , size)
        {name}_bytes = Round ({name}_small)
        {name}_view = Div ({name}_bytes, white)"""
        for name in pictures
    )
    return f"""{HEADER}
    before ({inputs}, float[3, 3] intrinsics)
        => ({outputs}, float[1, 3, 3] camera, int64[2] full, float[1] stretch)
    <float one = {{1}}, float white = {{255}}, int64[1] first = {{0}}, int64[1] second = {{1}}, float[1] unit = {{1}},
     int64[2] planes = {{1, 3}}, int64[3, 1] rows = {{1, 0, 2}},
     float[1, 3, 3] half = {{0, 0, 0.5, 0, 0, 0.5, 0, 0, 0}}> {{
        full = Shape <end = 2> (image)
        picture = Cast <to = 1> (full)
        {_input_size(network, trained)}
        sides = Cast <to = 7> (wanted)
        size = Concat <axis = 0> (planes, sides)
        {resizes}
        factors = Div (wanted, picture)
        three_factors = Concat <axis = 0> (factors, unit)
        row_factors = Gather (three_factors, rows)
        from_corner = Add (intrinsics, half)
        scaled = Mul (from_corner, row_factors)
        camera = Sub (scaled, half)
        across = Gather (factors, second)
        stretch = Reciprocal (across)
    }}"""


def after_network(kind: str, nearest: float) -> str:
    """From the network's own map to one of the picture's size."""
    in_pixels = "Mul (raw, widening)" if kind == "disparity" else "Identity (raw)"
    positive = "Identity (rescaled)" if kind == "inverse" else "Max (rescaled, nearest)"
    return f"""{HEADER}
    after (float[1, p, q] raw, int64[2] picture_size, float[1] widening)
        => (float[height, width] values, float[1, p, q] coarse)
    <float nearest = {{{nearest}}}, int64[1] batch_axis = {{0}}> {{
        rescaled = {in_pixels}
        coarse = {positive}
        one_map = Squeeze (coarse, batch_axis)
        values = Resize <mode = "linear"> (one_map, , , picture_size)
    }}"""
