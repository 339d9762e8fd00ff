"""Photos: large images, which are scored in patches."""

from oddbits.kinds.photo import gradients, pretrained, score
from oddbits.kinds.photo.kind import Photos

__all__ = ["Photos", "gradients", "pretrained", "score"]
