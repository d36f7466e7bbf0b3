"""Non-contiguous layouts with MPI's rules, packed and unpacked on the GPU or the host.

face = types.subarray([64, 64, 64], [64, 64, 3], [0, 0, 0], types.FLOAT64)
packed = torch.from_dlpack(face.pack(field))
face.unpack(packed, other_field)
"""

import array
import operator
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Final, Literal, Protocol, SupportsIndex, final, overload

from . import _native
from ._native import Packed

if TYPE_CHECKING:
    from typing_extensions import Buffer

__all__ = [
    "BFLOAT16",
    "BLOCK",
    "BYTE",
    "COMPLEX64",
    "COMPLEX128",
    "CYCLIC",
    "DEFAULT_DARG",
    "FLOAT16",
    "FLOAT32",
    "FLOAT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "NONE",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "Packed",
    "Type",
    "contiguous",
    "darray",
    "dup",
    "hindexed",
    "hindexed_block",
    "hvector",
    "indexed",
    "indexed_block",
    "resized",
    "struct",
    "subarray",
    "vector",
]

_Numbers = Iterable[SupportsIndex]
_Order = Literal["C", "F"]

# In the order of enum gpudx_distribution.
BLOCK: Final = 0
CYCLIC: Final = 1
NONE: Final = 2
DEFAULT_DARG: Final = -1

_DLPACK_GPU_DEVICES = (2, 13)  # CUDA's own memory, and managed memory
_DLPACK_DEFAULT_STREAM = 1


class _Tensor(Protocol):
    def __dlpack__(self, *args: Any, **keywords: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


def _int64(name: str, value: SupportsIndex) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not -(2**63) <= number < 2**63:
        raise OverflowError(f"{name} does not fit in 64 bits")
    return number


def _int64s(name: str, values: _Numbers) -> "array.array[int]":
    # Arrays and tensors convert themselves many times faster than they iterate.
    items: Any = values.tolist() if hasattr(values, "tolist") else values
    try:
        return array.array("q", items if isinstance(items, list) else iter(items))
    except TypeError as error:
        raise TypeError(f"{name} must be a list of integers: {error}") from None
    except OverflowError:
        raise OverflowError(f"one of {name} does not fit in 64 bits") from None


def _capsule(tensor: _Tensor, stream: int | None) -> Any:
    """The tensor's owner makes the stream wait for whatever work still uses it."""
    on_gpu = tensor.__dlpack_device__()[0] in _DLPACK_GPU_DEVICES
    ours = (stream or _DLPACK_DEFAULT_STREAM) if on_gpu else None
    try:
        return tensor.__dlpack__(stream=ours, max_version=(1, 0))
    except TypeError:
        return tensor.__dlpack__(stream=ours)


def _memory(name: str, memory: Any, stream: int | None = None) -> Any:
    """A memoryview or a DLPack capsule."""
    try:
        view = memoryview(memory)
    except (TypeError, BufferError, ValueError) as error:
        if hasattr(memory, "__dlpack__"):
            return _capsule(memory, stream)
        if isinstance(error, TypeError):
            kind = type(memory).__name__
            raise TypeError(f"{name} must be a buffer or a DLPack tensor, not {kind}") from None
        raise
    if "O" in view.format and "O" in re.sub(":[^:]*:", "", view.format):
        raise TypeError(f"{name} holds Python objects, not bytes")
    return view


@final
class Type:
    """A layout. It never changes, and is compiled for a processor when first used there."""

    __slots__ = ("_bounds", "_handle")
    _bounds: tuple[int, int, int, int, int]
    _handle: _native.Type

    def __init__(self) -> None:
        raise TypeError("types are made by the functions of gpudx.types")

    @property
    def size(self) -> int:
        """The packed bytes of one item."""
        return self._bounds[0]

    @property
    def lb(self) -> int:
        return self._bounds[1]

    @property
    def extent(self) -> int:
        """The step from one item to the next."""
        return self._bounds[2]

    @property
    def true_lb(self) -> int:
        """The lowest byte that an item touches."""
        return self._bounds[3]

    @property
    def true_extent(self) -> int:
        return self._bounds[4]

    def __repr__(self) -> str:
        return f"<gpudx.types.Type size={self.size} lb={self.lb} extent={self.extent}>"

    def __deepcopy__(self, memo: object) -> "Type":
        return self

    @overload
    def pack(self, buffer: "Buffer", count: int = 1, origin: int = 0) -> bytes: ...
    @overload
    def pack(self, buffer: _Tensor, count: int = 1, origin: int = 0) -> Packed: ...
    def pack(self, buffer: "Buffer | _Tensor", count: int = 1, origin: int = 0) -> bytes | Packed:
        """`count` items, whose displacement 0 is byte `origin` of the buffer.

        A Python buffer gives bytes. A tensor gives a tensor of bytes on its own device.
        """
        where = _int64("count", count), _int64("origin", origin)
        return self._handle.pack(_memory("buffer", buffer), *where)

    def pack_into(
        self,
        packed: "Buffer | _Tensor",
        buffer: "Buffer | _Tensor",
        count: int = 1,
        origin: int = 0,
        offset: int = 0,
        *,
        stream: int | None = None,
    ) -> None:
        """The reverse of unpack(): fills `packed`, and allocates nothing."""
        self._move(False, packed, buffer, count, origin, offset, stream)

    def unpack(
        self,
        packed: "Buffer | _Tensor",
        buffer: "Buffer | _Tensor",
        count: int = 1,
        origin: int = 0,
        offset: int = 0,
        *,
        stream: int | None = None,
    ) -> None:
        """Writes a piece that starts `offset` bytes into the packed stream of `count` items.

        Given the handle of a CUDA stream, it queues the GPU's work there and does not wait.
        """
        self._move(True, packed, buffer, count, origin, offset, stream)

    def _move(
        self,
        unpack: bool,
        packed: object,
        buffer: object,
        count: int,
        origin: int,
        offset: int,
        stream: int | None,
    ) -> None:
        where = _int64("count", count), _int64("origin", origin), _int64("offset", offset)
        if stream is not None and (stream := _int64("stream", stream)) < 0:
            raise ValueError(f"stream must be the handle of a CUDA stream, not {stream}")
        memories = _memory("packed", packed, stream), _memory("buffer", buffer, stream)
        self._handle.move(unpack, *memories, *where, stream or 0, stream is not None)


def _make(
    constructor: str, types: Iterable[Type], numbers: dict[str, int], **lists: _Numbers
) -> Type:
    handles = []
    for t in types:
        if not isinstance(t, Type):
            raise TypeError(f"{constructor}() takes a type of gpudx.types, not {type(t).__name__}")
        handles.append(t._handle)
    arrays = {name: _int64s(name, values) for name, values in lists.items()}
    lengths = {name: len(values) for name, values in arrays.items()}
    if constructor == "struct":
        lengths["types"] = len(handles)
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{length} {name}" for name, length in lengths.items())
        raise ValueError(f"{constructor}() takes lists of one length, not {found}")
    made = object.__new__(Type)
    made._handle = _native.Type(
        constructor,
        tuple(handles),
        tuple(_int64(name, value) for name, value in numbers.items()),
        tuple(values.tobytes() for values in arrays.values()),
    )
    made._bounds = made._handle.bounds()
    return made


def _order(order: _Order) -> int:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    return int(order == "F")


def _primitive(size: int, alignment: int) -> Type:
    return _make("primitive", [], {"size": size, "alignment": alignment})


BYTE: Final = _primitive(1, 1)
INT8: Final = _primitive(1, 1)
INT16: Final = _primitive(2, 2)
INT32: Final = _primitive(4, 4)
INT64: Final = _primitive(8, 8)
UINT8: Final = INT8
UINT16: Final = INT16
UINT32: Final = INT32
UINT64: Final = INT64
FLOAT16: Final = _primitive(2, 2)
BFLOAT16: Final = _primitive(2, 2)
FLOAT32: Final = _primitive(4, 4)
FLOAT64: Final = _primitive(8, 8)
COMPLEX64: Final = _primitive(8, 4)
COMPLEX128: Final = _primitive(16, 8)


def contiguous(count: int, t: Type) -> Type:
    return _make("contiguous", [t], {"count": count})


def vector(count: int, block: int, stride: int, t: Type) -> Type:
    """`count` blocks of `block` items, `stride` extents apart."""
    return _make("vector", [t], {"count": count, "block": block, "stride": stride})


def hvector(count: int, block: int, stride: int, t: Type) -> Type:
    """As vector(), with the stride in bytes."""
    return _make("hvector", [t], {"count": count, "block": block, "stride": stride})


def indexed(blocks: _Numbers, displacements: _Numbers, t: Type) -> Type:
    """Blocks of several lengths, at displacements that count extents."""
    return _make("indexed", [t], {}, blocks=blocks, displacements=displacements)


def hindexed(blocks: _Numbers, displacements: _Numbers, t: Type) -> Type:
    """As indexed(), with displacements in bytes."""
    return _make("hindexed", [t], {}, blocks=blocks, displacements=displacements)


def indexed_block(block: int, displacements: _Numbers, t: Type) -> Type:
    """Blocks of one length, at displacements that count extents."""
    return _make("indexed_block", [t], {"block": block}, displacements=displacements)


def hindexed_block(block: int, displacements: _Numbers, t: Type) -> Type:
    """As indexed_block(), with displacements in bytes."""
    return _make("hindexed_block", [t], {"block": block}, displacements=displacements)


def struct(blocks: _Numbers, displacements: _Numbers, types: Iterable[Type]) -> Type:
    """Blocks of several types, at displacements in bytes."""
    return _make("struct", types, {}, blocks=blocks, displacements=displacements)


def resized(t: Type, lb: int, extent: int) -> Type:
    """The same bytes, with other bounds."""
    return _make("resized", [t], {"lb": lb, "extent": extent})


def dup(t: Type) -> Type:
    return _make("dup", [t], {})


def subarray(
    sizes: _Numbers, subsizes: _Numbers, starts: _Numbers, t: Type, order: _Order = "C"
) -> Type:
    """A box in an array. Its extent is the whole array's."""
    numbers = {"order": _order(order)}
    return _make("subarray", [t], numbers, sizes=sizes, subsizes=subsizes, starts=starts)


def darray(
    size: int,
    rank: int,
    gsizes: _Numbers,
    distribs: _Numbers,
    dargs: Iterable[SupportsIndex | None],
    psizes: _Numbers,
    t: Type,
    order: _Order = "C",
) -> Type:
    """What `rank` owns of an array that `size` processes share. A darg of None is the default."""
    kinds = _int64s("distribs", distribs)
    if not set(kinds) <= {BLOCK, CYCLIC, NONE}:
        raise ValueError("each of distribs must be BLOCK, CYCLIC or NONE")
    return _make(
        "darray",
        [t],
        {"size": size, "rank": rank, "order": _order(order)},
        gsizes=gsizes,
        distribs=kinds,
        dargs=[DEFAULT_DARG if darg is None else darg for darg in dargs],
        psizes=psizes,
    )
