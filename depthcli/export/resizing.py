"""The ONNX graphs that resize a network's inputs and its map, which let it take an image of any size.

They are written by hand because tracing cannot follow a resize to a size that is itself computed.
"""

from collections.abc import Sequence

from depthcli.fields.keys import split_key
from depthcli.plugin.fields import field_type

OPSET = 18
HEADER = f'<ir_version: 10, opset_import: ["" : {OPSET}]>'


def before_network(reads: Sequence[str]) -> str:
    """From (H, W, 3) bytes and (H, W) or (H, W, C) floats, to what `Views` holds at the size `wanted`."""
    inputs, outputs, steps = [], [], []
    for key in reads:
        channels = field_type(key).channels
        last, first = (f", {channels}", f"{channels}, ") if channels > 1 else ("", "")
        outputs.append(f"float[1, {first}h, w] {key}_view")
        if split_key(key)[0] == "image":
            inputs.append(f"uint8[height, width, 3] {key}")
            steps.append(f"""
                {key}_float = Cast <to = 1> ({key})
                {key}_planes = Transpose <perm = [2, 0, 1]> ({key}_float)
                {key}_batch = Unsqueeze ({key}_planes, first)
                {key}_small = Resize <mode = "linear", antialias = 1, exclude_outside = 1> ({key}_batch, , , size)
                {key}_bytes = Round ({key}_small)
                {key}_view = Div ({key}_bytes, white)""")
        else:
            inputs.append(f"float[height, width{last}] {key}")
            steps.append(f"""
                {key}_small = Resize <nearest_mode = "round_prefer_ceil", axes = [0, 1]> ({key}, , , sides)
                {key}_planes = Transpose <perm = {[2, 0, 1] if channels > 1 else [0, 1]}> ({key}_small)
                {key}_view = Unsqueeze ({key}_planes, first)""")
    return f"""{HEADER}
    before (int64[2] sides, {", ".join(inputs)}) => ({", ".join(outputs)})
    <float white = {{255}}, int64[1] first = {{0}}, int64[2] planes = {{1, 3}}> {{
        size = Concat <axis = 0> (planes, sides)
        {"".join(steps)}
    }}"""


AFTER_NETWORK = f"""{HEADER}
    after (float[1, p, q] finished, int64[2] image_size) => (float[height, width] values, float[1, p, q] coarse)
    <int64[1] batch_axis = {{0}}> {{
        coarse = Identity (finished)
        one_map = Squeeze (coarse, batch_axis)
        values = Resize <mode = "linear"> (one_map, , , image_size)
    }}"""
