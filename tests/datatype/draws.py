"""Seeded random types, each built both by gpudx and by the model."""

import dataclasses
import math
import reprlib

import numpy as np
import typemap
from gpudx import types

DISTRIBUTIONS = {typemap.BLOCK: types.BLOCK, typemap.CYCLIC: types.CYCLIC, typemap.NONE: types.NONE}
WORDS = {1: "BYTE", 2: "INT16", 4: "INT32", 8: "FLOAT64", 16: "COMPLEX128"}
LISTS = [h + name for name in ("vector", "indexed", "indexed_block") for h in ("", "h")]
MOST_BYTES, MOST_REACH = 20_000, 300_000


@dataclasses.dataclass
class Pair:
    ours: types.Type
    model: typemap.Map
    text: str

    def __repr__(self):
        return self.text


def primitive(name):
    return Pair(getattr(types, name), typemap.PRIMITIVES[name], name)


def side(argument, which):
    if isinstance(argument, Pair):
        return getattr(argument, which)
    if isinstance(argument, list):
        return [side(item, which) for item in argument]
    if isinstance(argument, str) and which == "ours":
        return DISTRIBUTIONS.get(argument, argument)
    return argument


def make(constructor, *arguments):
    shown = [reprlib.repr(a) if isinstance(a, np.ndarray) else repr(a) for a in arguments]
    return Pair(
        getattr(types, constructor)(*side(list(arguments), "ours")),
        getattr(typemap, constructor)(*side(list(arguments), "model")),
        f"{constructor}({', '.join(shown)})",
    )


def length(rng):
    return rng.choice([0] + [1] * 5 + [2, 3, 4] * 4 + [rng.randrange(5, 40)] * 2)


def displacements(rng, count, block, unit):
    """Lists that touch, or that are evenly spaced, are the ones that a normal form rewrites."""
    start, step = rng.randint(-8, 8), rng.choice([block, block + 1, -block, 0, rng.randint(-9, 9)])
    places = [(start + i * step) * unit for i in range(count)]
    style = rng.randrange(4)
    if style == 0:
        rng.shuffle(places)
    elif style == 1 and places:
        places[rng.randrange(count)] += rng.randint(-9, 9)
    elif style == 2:
        places = [rng.randint(-40, 40) * rng.choice([1, unit]) for _ in places]
    return places


def array_type(rng, t):
    sizes = [rng.randint(1, 6) for _ in range(rng.randint(1, 4))]
    order = rng.choice("CF")
    if rng.randrange(2):
        subsizes = [rng.randint(1, n) for n in sizes]
        starts = [rng.randint(0, n - m) for n, m in zip(sizes, subsizes, strict=True)]
        return make("subarray", sizes, subsizes, starts, t, order)
    sizes[0] = rng.randint(1, 20)
    distribs = [rng.choice(list(DISTRIBUTIONS)) for _ in sizes]
    psizes = [1 if how == typemap.NONE else rng.randint(1, 3) for how in distribs]
    dargs = [
        rng.choice([None, rng.randint(1, 3) + (0 if how == typemap.CYCLIC else (g - 1) // p)])
        for g, how, p in zip(sizes, distribs, psizes, strict=True)
    ]
    size = math.prod(psizes)
    return make("darray", size, rng.randrange(size), sizes, distribs, dargs, psizes, t, order)


def wrap(rng, t, depth):
    count, block = length(rng), length(rng)
    name = rng.choice(
        [*LISTS, "struct", "struct", "resized", "array", "array", "contiguous", "dup"]
    )
    unit = rng.choice([t.model.extent, t.model.size, 1]) if name[0] in "hs" else 1
    if name.endswith("vector"):
        stride = rng.choice([block, block + 1, 2 * block, -block, rng.randint(-9, 9)])
        return make(name, count, block, stride * unit, t)
    if name.endswith("_block"):
        return make(name, block, displacements(rng, count, block, unit), t)
    if name.endswith("indexed"):
        blocks = [rng.choice([block, rng.randint(0, 4)]) for _ in range(count)]
        return make(name, blocks, displacements(rng, count, block, unit), t)
    if name == "struct":
        members = [t if rng.randrange(2) else nest(rng, depth // 2) for _ in range(count % 6)]
        places = displacements(rng, len(members), block, unit)
        return make(name, [rng.choice([0, 1, 1, 1, 2, 3]) for _ in members], places, members)
    if name == "resized":
        extent = rng.choice([0, t.model.size, -t.model.extent, rng.randint(-20, 60)])
        return make(name, t, rng.randint(-9, 9), extent)
    if name == "array":
        return array_type(rng, t)
    return make(name, count, t) if name == "contiguous" else make(name, t)


def nest(rng, depth):
    t = primitive(rng.choice(list(typemap.PRIMITIVES)))
    for level in range(depth):
        # An empty child makes all that is built on it empty too, so most are drawn again.
        for _ in range(3):
            outer = wrap(rng, t, level)
            reach = max(outer.model.true_extent, abs(outer.model.extent))
            fits = outer.model.size <= MOST_BYTES and reach <= MOST_REACH
            if fits and (outer.model.size or rng.randrange(4) == 0):
                t = outer
                break
        if t.model.size > MOST_BYTES // 20:
            break
    return t


def nested(rng, _):
    return nest(rng, rng.randint(1, 6))


# The GPU has a kernel for each of the shapes below. Each packs about `size` bytes.


def word(rng):
    return primitive(WORDS[rng.choice(list(WORDS))])


def generator(rng):
    return np.random.default_rng(rng.getrandbits(32))


def strided(rng, size):
    t = word(rng)
    unit, loops = t.model.size, rng.randint(1, 8)
    block = rng.choice([1, 1, 2, 3, 5, 8])
    left, span, axes = size // unit // block, block * unit, []
    for remaining in range(loops, 0, -1):
        count = max(2, round(left ** (1 / remaining) * rng.uniform(0.7, 1.3)))
        stride = span + unit * rng.choice([0, 1, 1, 2, 3])
        axes.append((count, stride * rng.choice([1, 1, 1, -1])))
        left, span = max(1, left // count), count * stride
    if rng.randrange(4) == 0:
        rng.shuffle(axes)
    t = make("contiguous", block, t)
    for count, stride in axes:
        t = make("hvector", count, 1, stride, t)
    return t


def transposed(rng, size):
    element = rng.choice([1, 2, 4, 8, 16, rng.randint(1, 16)])
    t = make("contiguous", element, primitive("BYTE"))
    planes = rng.choice([1, 1, 3])
    cells = size // element // planes
    rows = rng.choice([3, 33, *[round(cells**0.5 * rng.uniform(0.5, 2))] * 4, cells // 5])
    columns = max(2, cells // rows)
    pitch = (columns + rng.choice([0, 0, 1, 7])) * element
    t = make("hvector", rows, 1, pitch * rng.choice([1, 1, 1, -1]), t)
    t = make("hvector", columns, 1, element, t)
    return make("hvector", planes, 1, rows * pitch + element * rng.randint(0, 3), t)


def long_rows(rng, size):
    t = word(rng)
    block = rng.randint(200, min(size // 2, 70_000)) // t.model.size
    pitch = block * t.model.size + rng.choice([t.model.size, rng.randint(1, 99)])
    count = size // t.model.size // block
    if rng.randrange(3) == 0:
        return make("hindexed_block", block, generator(rng).permutation(count) * pitch, t)
    return make("hvector", count, block, pitch * rng.choice([1, -1]), t)


def uneven(rng, size):
    t, numbers = word(rng), generator(rng)
    most = rng.choice([3, 20, 300, 3000])
    blocks = numbers.integers(0, most + 1, max(3, 2 * size // t.model.size // most))
    if rng.randrange(2):
        blocks[rng.randrange(len(blocks))] = size // t.model.size // 3
    places = np.cumsum(blocks + numbers.integers(0, 4, len(blocks))) - blocks
    order = numbers.permutation(len(blocks)) if rng.randrange(2) else slice(None)
    return make("indexed", blocks[order], places[order], t)


def scattered(rng, size):
    t, numbers = word(rng), generator(rng)
    block = rng.choice([1, 1, 3]) if t.model.size < 16 else 1
    count = max(size // 16, 65_536) + rng.randint(1, 5000)
    places = numbers.choice(count * rng.choice([1, 2, 9]), count, replace=rng.randrange(3) == 0)
    t = make("indexed_block", block, places * block, t)
    return make("contiguous", rng.choice([1, 1, 2]), t)


def mixed(rng, size):
    shapes = rng.choices([strided, transposed, long_rows, uneven, nested], k=rng.randint(2, 5))
    shapes += [scattered] * (rng.randrange(3) == 0)
    members, places, end = [shape(rng, size // 3) for shape in shapes], [], 0
    members += rng.choices(members, k=rng.randrange(3))
    for member in members:
        end += -end % 16 + rng.choice([0, 0, 16, rng.randint(1, 40)])
        places.append(end - member.model.true_lb)
        end += member.model.true_extent
    return make("struct", [1] * len(members), places, members)


SHAPES = {f.__name__: f for f in (strided, transposed, long_rows, uneven, scattered, mixed)}
