"""Messages with tensors, cut into frames that fit under gRPC's 4 MiB receive limit."""

import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared.errors import InputError

CHUNK_BYTES = 1 << 20

Tensors = Mapping[str, NDArray[Any]]
Frame = TypeVar("Frame", pb.NodeFrame, pb.AggregatorFrame)

_DTYPES: dict[int, np.dtype[Any]] = {
    pb.D_TYPE_FLOAT32: np.dtype("<f4"),
    pb.D_TYPE_INT64: np.dtype("<i8"),
}
_CODES = {_DTYPES[code]: code for code in (pb.D_TYPE_FLOAT32, pb.D_TYPE_INT64)}


def to_frames(head: Frame, tensors: Tensors) -> Iterator[Frame]:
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


async def messages(
    frames: AsyncIterable[Frame], limit: Callable[[Frame], int]
) -> AsyncIterator[tuple[Frame, Tensors | InputError]]:
    """Each whole message: its first frame, and its tensors or what is wrong with them.

    Chunks past the first frame's `limit` are dropped as they arrive, so no sender can fill memory.
    """
    head: Frame | None = None
    chunks: list[pb.Tensor] = []
    room = 0
    async for frame in frames:
        if head is None:
            head, room = frame, limit(frame)
        for chunk in frame.tensors:
            room -= len(chunk.data) + len(chunk.name) + 8 * len(chunk.shape) + 256
            if room >= 0:
                chunks.append(chunk)
        if not frame.more:
            yield head, _join(chunks) if room >= 0 else InputError("its tensors are too large")
            head, chunks = None, []


def _join(chunks: list[pb.Tensor]) -> Tensors | InputError:
    parts: dict[str, list[pb.Tensor]] = {}
    for chunk in chunks:
        parts.setdefault(chunk.name, []).append(chunk)
    chunks.clear()
    tensors = {}
    for name, (first, *rest) in parts.items():
        data = b"".join(part.data for part in (first, *rest))
        dtype = _DTYPES.get(first.dtype)
        if (
            dtype is None
            or len(first.shape) > 8
            or math.prod(size or 1 for size in first.shape) >= 2**40
            or len(data) != math.prod(first.shape) * dtype.itemsize
        ):
            return InputError("a tensor's bytes do not match its type and shape")
        tensors[name] = np.frombuffer(data, dtype).reshape(tuple(first.shape))
    return tensors
