from typing import Any, final

version: str

@final
class Frame:
    """An array of samples, for from_dlpack(). What did not arrive is zero."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def mask(self) -> memoryview: ...
    @property
    def part_sizes(self) -> memoryview | None: ...
    @property
    def channel_ids(self) -> tuple[int, ...]: ...
    @property
    def begin(self) -> int: ...
    @property
    def end(self) -> int: ...
    @property
    def step(self) -> int: ...
    @property
    def lost_steps(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def time_ns(self) -> int: ...
    @property
    def whole(self) -> bool: ...
    @property
    def restart(self) -> bool: ...
    @property
    def marked(self) -> bool: ...
    def as_bytes(self) -> Frame: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Stream:
    def __new__(
        cls,
        urls: tuple[bytes, ...],
        packets: memoryview | None,
        name: str | None,
        format: str,
        memory: int,
        convert: int,
        steps: int,
        window: int,
        deadline_ns: int,
        pool_bytes: int,
        ring_bytes: int,
        slots: int,
        flags: int,
        idle_ns: int,
        limit: int,
    ) -> Stream: ...
    def read(self, timeout_ns: int | None, /) -> Frame | None: ...
    def stats(self) -> dict[str, Any]: ...
    def queues(self) -> tuple[tuple[bytes, int, bytes], ...]: ...
    def close(self) -> None: ...

@final
class Packed:
    """A row of packed bytes, for from_dlpack()."""

    @property
    def device(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Type:
    def __new__(
        cls,
        constructor: str,
        types: tuple[Type, ...],
        numbers: tuple[int, ...],
        lists: tuple[bytes, ...],
        /,
    ) -> Type: ...
    def bounds(self) -> tuple[int, int, int, int, int]: ...
    def pack(self, buffer: Any, count: int, origin: int, /) -> bytes | Packed: ...
    def move(
        self,
        unpack: bool,
        packed: Any,
        buffer: Any,
        count: int,
        origin: int,
        offset: int,
        stream: int,
        has_stream: bool,
        /,
    ) -> None: ...
