"""The ONNX graphs that resize a network's inputs and its map, which let it take an image of any size.

They are written by hand because tracing cannot follow a resize to a size that is itself computed.
"""

from collections.abc import Sequence

from depthcli.fields.keys import split_key
from depthcli.plugin.fields import field_type

OPSET = 18
HEADER = f'<ir_version: 10, opset_import: ["" : {OPSET}]>'
ANTIALIASED = 'mode = "linear", antialias = 1, exclude_outside = 1'
"""Applied across and then down, rounding each time as Pillow does. Rounding once moves dino's depth by 0.5%."""


def before_network(reads: Sequence[str], batched: bool) -> str:
    """From (H, W, 3) bytes, (H, W) or (H, W, C) floats and K, to what `Views` holds at the size `sides`."""
    lead = "batch, " if batched else ""
    inputs, outputs, steps = [], [], []
    to_batch = "{0}_batch = Identity ({0})" if batched else "{0}_batch = Unsqueeze ({0}, first)"
    for key in reads:
        steps.append(to_batch.format(key))
        channels = field_type(key).channels
        last, first = (f", {channels}", f"{channels}, ") if channels > 1 else ("", "")
        outputs.append(f"float[n, {first}h, w] {key}_view")
        if split_key(key)[0] == "image":
            inputs.append(f"uint8[{lead}height, width, 3] {key}")
            steps.append(f"""
                {key}_float = Cast <to = 1> ({key}_batch)
                {key}_planes = Transpose <perm = [0, 3, 1, 2]> ({key}_float)
                {key}_unchanged = Shape <end = 3> ({key}_planes)
                {key}_narrow_size = Concat <axis = 0> ({key}_unchanged, columns)
                {key}_narrow = Resize <{ANTIALIASED}> ({key}_planes, , , {key}_narrow_size)
                {key}_rounded = Round ({key}_narrow)
                {key}_small = Resize <{ANTIALIASED}> ({key}_rounded, , , size)
                {key}_bytes = Round ({key}_small)
                {key}_view = Div ({key}_bytes, white)""")
        else:
            inputs.append(f"float[{lead}height, width{last}] {key}")
            steps.append(f"""
                {key}_small = Resize <nearest_mode = "round_prefer_ceil", axes = [1, 2]> ({key}_batch, , , sides)
                {key}_view = Transpose <perm = {[0, 3, 1, 2] if channels > 1 else [0, 1, 2]}> ({key}_small)""")
    return f"""{HEADER}
    before (int64[2] sides, {", ".join(inputs)}, float[{lead}3, 3] intrinsics) => ({", ".join(outputs)})
    <float white = {{255}}, int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] three = {{3}}> {{
        {to_batch.format("intrinsics")}
        count = {"Shape <end = 1> (image)" if batched else "Constant <value_ints = [1]> ()"}
        size = Concat <axis = 0> (count, three, sides)
        columns = Gather (sides, second)
        {" ".join(steps)}
    }}"""


def after_network(batched: bool) -> str:
    return f"""{HEADER}
    after (float[n, p, q] finished, int64[2] image_size)
    => (float[{"batch, " if batched else ""}height, width] values, float[{"batch" if batched else 1}, p, q] coarse)
    <int64[1] batch_axis = {{0}}> {{
        coarse = Identity (finished)
        whole_size = Concat <axis = 0> (count, image_size)
        enlarged = Resize <mode = "linear"> (coarse, , , whole_size)
        values = {"Identity (enlarged)" if batched else "Squeeze (enlarged, batch_axis)"}
    }}"""
