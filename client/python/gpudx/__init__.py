"""Packet streams as tensors, on the GPU or the host.

with gpudx.open("udp://0.0.0.0:4991", format="vdif", convert="f16") as stream:
    for frame in stream:
        x = torch.from_dlpack(frame)
"""

from . import rma, types
from ._native import Frame
from ._native import version as __version__
from ._stream import Stats, Stream, assemble, open

__all__ = ["Frame", "Stats", "Stream", "__version__", "assemble", "open", "rma", "types"]
