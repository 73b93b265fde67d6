"""Messages with tensors, cut into frames that fit under gRPC's 4 MiB receive limit."""

import asyncio
import math
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

import grpc
import numpy as np
import structlog
from numpy.typing import NDArray

from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import InputError
from rarefed_shared.wire.link import HEARTBEAT_SECONDS, PATIENCE_SECONDS, SLOWEST_BYTES

CHUNK_BYTES = 1 << 18
_OF_THE_LINK = (grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError)
_UNANNOUNCED_BYTES = (PATIENCE_SECONDS - 2 * HEARTBEAT_SECONDS) * SLOWEST_BYTES
_MISMATCH = "a tensor's bytes do not match its type and shape"


_DTYPES: dict[int, np.dtype[Any]] = {
    pb.D_TYPE_FLOAT32: np.dtype("<f4"),
    pb.D_TYPE_INT64: np.dtype("<i8"),
    pb.D_TYPE_FLOAT64: np.dtype("<f8"),
}
_CODES = {_DTYPES[code]: code for code in (pb.D_TYPE_FLOAT32, pb.D_TYPE_INT64, pb.D_TYPE_FLOAT64)}


def to_frames[Frame: (pb.NodeFrame, pb.AggregatorFrame)](
    head: Frame, tensors: Tensors
) -> Iterator[Frame]:
    """`head` with the first of the tensors' bytes, then as many frames as the rest needs."""
    frame = type(head)()
    frame.CopyFrom(head)
    room = CHUNK_BYTES
    for name, array in tensors.items():
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for start in range(0, max(len(data), 1), CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES].tobytes()
            if len(chunk) > room:
                frame.more = True
                yield frame
                frame, room = type(head)(), CHUNK_BYTES
            frame.tensors.add(name=name, dtype=_CODES[array.dtype], shape=array.shape, data=chunk)
            room -= len(chunk)
    yield frame


async def write_all[Frame: (pb.NodeFrame, pb.AggregatorFrame)](
    write: Callable[[Frame], Awaitable[None]],
    next_message: Callable[[], Awaitable[tuple[Frame, Tensors]]],
    kind: type[Frame],
) -> None:
    """For ever. `next_message` must lose nothing if it is cancelled."""
    while True:
        try:
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                message = await next_message()
        except TimeoutError:
            message = kind(), {}
        for frame in to_frames(*message):
            if (size := frame.ByteSize()) > _UNANNOUNCED_BYTES:
                await write(kind(coming_bytes=size))
            await write(frame)
        del message, frame  # or an idle stream would keep its tensors in memory


async def watched[Frame: (pb.NodeFrame, pb.AggregatorFrame)](
    frames: AsyncIterable[Frame], give_up: Callable[[], object]
) -> AsyncIterator[Frame]:
    """The frames but for heartbeats. It calls `give_up` if they stop."""
    seconds_left: float = PATIENCE_SECONDS

    async def watch() -> None:
        nonlocal seconds_left
        while seconds_left > 0:  # counted, so that a stall of this process is not taken for silence
            await asyncio.sleep(2)
            seconds_left -= 2
        give_up()

    watcher = asyncio.create_task(watch())
    try:
        async for frame in frames:
            seconds_left = PATIENCE_SECONDS + frame.coming_bytes / SLOWEST_BYTES
            if frame.tensors or frame.WhichOneof("subject"):
                yield frame
    finally:
        watcher.cancel()


def log_if_unforeseen(end: BaseException | None) -> bool:
    """Whether a stream's reader or writer ended for another cause than the link's end."""
    if not isinstance(end, Exception) or isinstance(end, _OF_THE_LINK):
        return False
    structlog.get_logger().error("internal error on a stream", exc_info=end)
    return True


class _Joiner:
    """Copies chunks into their tensors as they arrive. After a fault it keeps nothing."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._tensors: dict[str, NDArray[Any]] = {}
        self._unfilled: dict[str, NDArray[np.uint8]] = {}
        self._fault: str | None = None

    def add(self, chunk: pb.Tensor) -> None:
        if not self._fault and chunk.name not in self._tensors:
            self._fault = self._begin(chunk)
        if not self._fault:
            data, rest = np.frombuffer(chunk.data, np.uint8), self._unfilled[chunk.name]
            if len(data) > len(rest):
                self._fault = _MISMATCH
            else:
                rest[: len(data)], self._unfilled[chunk.name] = data, rest[len(data) :]

    def _begin(self, chunk: pb.Tensor) -> str | None:
        if chunk.dtype not in _DTYPES or len(chunk.shape) > 8:
            return _MISMATCH
        dtype = _DTYPES[chunk.dtype]
        self._room -= (
            math.prod(n or 1 for n in chunk.shape) * dtype.itemsize + len(chunk.name) + 256
        )
        if self._room < 0:
            return "its tensors are too large"
        tensor = self._tensors[chunk.name] = np.empty(tuple(chunk.shape), dtype)
        self._unfilled[chunk.name] = tensor.reshape(-1).view(np.uint8)
        return None

    def result(self) -> Tensors | InputError:
        fault = self._fault or (_MISMATCH if any(map(len, self._unfilled.values())) else None)
        return InputError(fault) if fault else self._tensors


async def messages[Frame: (pb.NodeFrame, pb.AggregatorFrame)](
    frames: AsyncIterable[Frame], limit: Callable[[Frame], int]
) -> AsyncIterator[tuple[Frame, Tensors | InputError]]:
    """Each whole message: its first frame, and its tensors or what is wrong with them.

    Tensors get no more memory than the first frame's `limit`, whatever a sender claims.
    """
    opened: tuple[Frame, _Joiner] | None = None
    async for frame in frames:
        opened = opened or (frame, _Joiner(limit(frame)))
        for chunk in frame.tensors:
            opened[1].add(chunk)
        if not frame.more:
            yield opened[0], opened[1].result()
            opened = None
