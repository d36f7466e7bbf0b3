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

@final
class Region:
    def __dlpack__(self, **keywords: Any) -> Any: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Queue:
    def __new__(
        cls,
        url: str,
        name: str | None,
        memory: int,
        flags: int,
        channels: int,
        slots: int,
        peer_timeout_ns: int,
        window: int,
        regions: dict[int, Region],
        /,
    ) -> Queue: ...
    def info(self) -> tuple[int, bytes, bytes, bytes]: ...
    def region(self, size: int, on_gpu: bool, /) -> tuple[Region, int]: ...
    def control(
        self, name: str, blob: bytes | None, /, *numbers: int
    ) -> tuple[int, int, bytes]: ...
    def data(
        self, name: str, how: tuple[int, int, int, int], /, *numbers: int
    ) -> tuple[int, int]: ...
    def typed(
        self,
        name: str,
        how: tuple[int, int, int, int],
        messages: tuple[tuple[int, Type, Any, int | None, int], ...],
        send_count: int,
        place: int,
        /,
    ) -> None: ...
    def close(self) -> None: ...
