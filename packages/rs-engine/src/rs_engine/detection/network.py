"""What the engine needs from a detector's network and from its settings.

The engine imports no model. `rs_detectors` has classes that fit these protocols.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, Self, runtime_checkable

from torch import Tensor, nn

from rs_boxes import Detections, Objects

MakeModule = Callable[..., nn.Module]
"""The class of a user's own backbone or neck, or any function that makes one."""


class Network(Protocol):
    """A `torch.nn.Module` that finds objects in images (B, bands, H, W)."""

    @property
    def upright(self) -> bool:
        """Whether its boxes are upright rather than oriented."""

    @property
    def nms_iou(self) -> float:
        """The IoU above which it takes two boxes of one class for one object."""

    def search(self, images: Tensor) -> tuple[list[Detections], Sequence[Tensor]]:
        """Return each image's detections, best first, and what `features` returns."""

    def features(self, images: Tensor) -> Sequence[Tensor]:
        """Return the backbone's maps (B, C, H, W), finest first."""

    def losses(self, images: Tensor, targets: Sequence[Objects]) -> dict[str, Tensor]:
        """Return the named terms of the loss, given each image's labelled objects."""

    def foreground(self, images: Tensor) -> Tensor | None:
        """Return each pixel's foreground probability (B, H, W), if it predicts one."""


class Compilable(Network, Protocol):
    """A network that can be exported, and that can hand most of its work to a runtime."""

    @property
    def least_side(self) -> int:
        """The side in pixels from which all sizes of image take the same steps."""

    def at_means(self) -> AbstractContextManager[Any]:
        """Return the context in which to call the other methods, so that they draw no weights."""

    def convolve(self, features: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return all that follows from `features` in shapes that the images' size fixes."""

    def decode(self, maps: Sequence[Tensor], size: Sequence[int]) -> list[Detections]:
        """Return the detections in what `convolve` gave, for images of this height and width."""

    def candidates(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the boxes (N, 5) and class scores (N, K) in one image, before NMS."""


@runtime_checkable
class ModelSettings(Protocol):
    """The `model` section of a run's settings: a frozen dataclass that describes a `Network`.

    Its methods give settings by dotted name, so only the model's package knows those names.
    """

    @property
    def boxes(self) -> str:
        """`oriented`, `upright`, or `auto` to follow the labels."""

    @property
    def custom_modules(self) -> Mapping[str, str]:
        """The name of each module that the user must supply, under `backbone` or `neck`."""

    @property
    def one_stage(self) -> bool:
        """Whether the network has a dense head, and no proposals."""

    @property
    def untrained_backbone(self) -> str | None:
        """The backbone's name if it has no pretrained weights, and otherwise None."""

    def with_custom_modules(self, names: Mapping[str, str]) -> Self:
        """Return the settings with the user's named modules as the `backbone` or the `neck`."""

    def with_boxes(self, boxes: Literal["oriented", "upright"]) -> Self:
        """Return the settings of a network that predicts this kind of boxes."""

    def with_bands(self, bands: int) -> Self:
        """Return the settings of a network that takes this many bands."""

    def without_random_samples(self) -> Self:
        """Return settings under which the loss depends on no random numbers."""

    def search_settings(self) -> Mapping[str, Any]:
        """Return the settings that decide the detections and may change after training."""

    def draw_settings(self) -> Mapping[str, Any]:
        """Return the settings that decide only how each detection's uncertainty is measured."""

    def implied_defaults(self) -> Mapping[str, Any]:
        """Return the defaults of other settings that follow from these."""

    def point_defaults(self) -> Mapping[str, Any]:
        """Return the defaults for labels that are points."""

    def backbone_from_file(self, name: str, file: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the new defaults, and the fixed settings, for starting from a stored backbone."""
