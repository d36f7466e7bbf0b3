"""MPI's rules, written out slowly: a type is the list of its bytes' displacements."""

import dataclasses
import math

import numpy as np

BLOCK, CYCLIC, NONE = "block", "cyclic", "none"


@dataclasses.dataclass
class Map:
    places: np.ndarray
    alignment: int
    markers: tuple[int, int] | None = None

    def __post_init__(self):
        self.size = len(self.places)
        self.true_lb = int(self.places.min()) if self.size else 0
        self.true_extent = int(self.places.max()) + 1 - self.true_lb if self.size else 0
        if self.markers:
            self.lb, self.extent = self.markers[0], self.markers[1] - self.markers[0]
        else:
            self.lb = self.true_lb
            self.extent = self.true_extent + -self.true_extent % self.alignment


def primitive(size, alignment):
    return Map(np.arange(size), alignment)


PRIMITIVES = {
    "BYTE": primitive(1, 1),
    "INT16": primitive(2, 2),
    "INT32": primitive(4, 4),
    "FLOAT64": primitive(8, 8),
    "COMPLEX64": primitive(8, 4),
    "COMPLEX128": primitive(16, 8),
}


def integers(values):
    return np.asarray(values, np.int64)


def copies(offsets, t):
    offsets = integers(offsets).ravel()
    places = np.add.outer(offsets, t.places).ravel()
    markers = None
    if t.markers and len(offsets):
        markers = int(offsets.min()) + t.markers[0], int(offsets.max()) + t.markers[1]
    return Map(places, t.alignment if len(places) else 1, markers)


def hindexed(blocks, displacements, t):
    blocks = integers(blocks)
    within = np.arange(blocks.sum()) - np.repeat(np.cumsum(blocks) - blocks, blocks)
    return copies(np.repeat(integers(displacements), blocks) + within * t.extent, t)


def indexed(blocks, displacements, t):
    return hindexed(blocks, integers(displacements) * t.extent, t)


def hindexed_block(block, displacements, t):
    return copies(np.add.outer(integers(displacements), np.arange(block) * t.extent), t)


def indexed_block(block, displacements, t):
    return hindexed_block(block, integers(displacements) * t.extent, t)


def hvector(count, block, stride, t):
    return hindexed_block(block, np.arange(count) * stride, t)


def vector(count, block, stride, t):
    return hvector(count, block, stride * t.extent, t)


def contiguous(count, t):
    return hindexed_block(count, [0], t)


def struct(blocks, displacements, types):
    members = [hindexed([b], [d], t) for b, d, t in zip(blocks, displacements, types, strict=True)]
    marked = [member.markers for member in members if member.markers]
    return Map(
        np.concatenate([integers([]), *(member.places for member in members)]),
        max((member.alignment for member in members), default=1),
        (min(low for low, _ in marked), max(high for _, high in marked)) if marked else None,
    )


def resized(t, lb, extent):
    return Map(t.places, t.alignment, (lb, lb + extent))


def dup(t):
    return t


def box(sizes, chosen, t, order):
    indices = np.ravel_multi_index(np.ix_(*map(integers, chosen)), sizes, order=order)
    return resized(copies(np.sort(indices, None) * t.extent, t), 0, math.prod(sizes) * t.extent)


def subarray(sizes, subsizes, starts, t, order="C"):
    chosen = [range(start, start + n) for start, n in zip(starts, subsizes, strict=True)]
    return box(sizes, chosen, t, order)


def darray(size, rank, gsizes, distribs, dargs, psizes, t, order="C"):
    assert size == math.prod(psizes)
    chosen = []
    coordinates = np.unravel_index(rank, psizes)
    for g, how, darg, p, c in zip(gsizes, distribs, dargs, psizes, coordinates, strict=True):
        k = darg or (1 if how == CYCLIC else -(-g // p))
        chosen.append([x for x in range(g) if x // k % p == c])
    return box(gsizes, chosen, t, order)
