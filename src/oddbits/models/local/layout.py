"""The dimensions of the local network, which its torch graph and its CPU kernel share."""

from typing import NamedTuple

COMPONENT_COUNT = 3
MEAN_FLOOR = 1e-3
"""Added to a mean activation or responsibility before its logarithm is taken."""


class Layout(NamedTuple):
    """The image shape and the options that determine the shapes of the weights."""

    height: int
    width: int
    channel_count: int
    radius: int
    hidden_size: int

    @classmethod
    def from_options(cls, shape: tuple[int, ...], radius: int, hidden_size: int) -> Layout:
        """A `radius` of 0 means 3 for grey images and 2 for colour."""
        height, width, channel_count = shape
        radius = radius or (3 if channel_count == 1 else 2)
        return cls(height, width, channel_count, radius, hidden_size)

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """The (row, column) in the window of each earlier pixel, then of the pixel itself."""
        side = 2 * self.radius + 1
        return [divmod(index, side) for index in range(side**2 // 2 + 1)]

    @property
    def context_size(self) -> int:
        """The number of values of the earlier pixels in a window."""
        return (len(self.offsets) - 1) * self.channel_count

    @property
    def output_size(self) -> int:
        return (3 if self.channel_count == 1 else 4) * COMPONENT_COUNT * self.channel_count

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            "input_layer.weight": (self.hidden_size, self.context_size + self.channel_count),
            "row_bias": (self.height, self.hidden_size),
            "column_bias": (self.width, self.hidden_size),
            "hidden_layer.weight": (self.hidden_size, self.hidden_size),
            "hidden_layer.bias": (self.hidden_size,),
            "output_layer.weight": (self.output_size, self.hidden_size),
            "output_layer.bias": (self.output_size,),
            "skip_weight": (self.channel_count, self.context_size),
        }
