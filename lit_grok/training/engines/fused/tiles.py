"""The sizes that arrays are padded to, and the tiles that each kernel cuts them into.

Tiles decide the order of sums. They follow from the shape and the card alone, so that bits repeat.
"""

Tile = dict[str, int]  # BP pairs and BM neurons at once, and Triton's own launch options
Capability = tuple[int, int]

H100 = (9, 0)

MOST_CLASSES, MOST_STREAM = 256, 128  # a program holds all classes, or all of d_model, at once
PAIRS = 128  # a list of pairs is padded to a multiple, which every BP divides
NEURONS = 64  # and so are the neurons
SLAB = 1536  # the pairs whose gradients one program sums
ROW = 1024  # the numbers that a program of an elementwise kernel takes


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def held_whole(width: int) -> int:
    """The padded size of an axis that a program holds whole: a power of two, from 64."""
    return max(64, 1 << (width - 1).bit_length())


def right_operands(order: int) -> int:
    """How many right operands a program of `mlp.backward` takes."""
    return 64 if order <= 128 and -order % 64 < 32 else 32


def mlp_tiles(order: int, neurons: int, card: Capability) -> dict[str, Tile]:
    classes = held_whole(order)
    forward, backward = _tile(4, 3, BP=64, BM=32), _tile(4, 3, BM=64)
    if classes > 64:
        forward = _tile(classes // 32, 3, BP=128, BM=32)
    if classes == 128 and right_operands(order) == 64:
        backward = _tile(8, 3, BM=128)
    if classes == 256:
        backward = _tile(8, 2, BM=128)
    if neurons % backward["BM"]:
        backward["BM"] = NEURONS
    return {"forward": forward, "backward": backward}


def transformer_tiles(order: int, stream: int, card: Capability) -> dict[str, Tile]:
    return {
        "block_forward": _tile(8, 2, BP=128, BM=64),
        "unembed": _tile(4, 2, BP=64),
        "block_weights": _tile(4, 2, BP=32, BM=64),
        "block_inputs": _tile(8, 2, BP=128, BM=32),
        "attention_backward": {"B": 4, "num_warps": 1},
    }


def _tile(warps: int, stages: int, **sizes: int) -> Tile:
    return {**sizes, "num_warps": warps, "num_stages": stages}
