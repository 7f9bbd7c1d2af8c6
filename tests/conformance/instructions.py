"""Runs each form of PTX's scalar and warp instructions on 1,024 operands, half of them edge cases.

It prints a checksum of each form's results, as JSON. Run it on a GPU and under `accel-simulate`.
With a file's name, it also saves the results there, so that a difference can be looked into.
"""

import ctypes
import functools
import itertools
import json
import random
import re
import struct
import sys
import zlib
from collections.abc import Iterator

import numpy as np

THREADS = 1024
INTEGERS = ["u16", "s16", "u32", "s32", "u64", "s64"]
HALVES = ["f16", "f16x2", "bf16", "bf16x2"]
ROUNDINGS = ["rn", "rz", "rm", "rp"]
# The widths of the exponent and of the fraction.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}


def form(opcode: str, *types: str, rest: str = "") -> str:
    """The first type is the result's. Each operand is written as its type, in brackets."""
    opcode = re.sub(r"\.+", ".", opcode)
    return f"{opcode} {', '.join(f'<{each}>' for each in types)}{rest}"


def forms(opcodes: str, types: list[str], operands: int) -> Iterator[str]:
    """`add.|sat` stands for both `add` and `add.sat`."""
    parts = [part.split("|") for part in opcodes.split(".")]
    for *words, kind in itertools.product(*parts, types):
        yield form(".".join([*words, kind]), *[kind] * (operands + 1))


def integer_forms() -> Iterator[str]:
    yield from forms("add|sub|div|rem|min|max", INTEGERS, 2)
    yield from forms("add|sub.sat", ["s32"], 2)
    yield from forms("add|min|max", ["u16x2", "s16x2"], 2)
    yield from forms("min|max.relu", ["s32", "s16x2"], 2)
    yield from forms("mul.lo|hi", INTEGERS, 2)
    yield from forms("mad.lo|hi", INTEGERS, 3)
    yield from forms("mad.hi.sat", ["s32"], 3)
    yield from forms("sad", INTEGERS, 3)
    yield from forms("mul24.lo|hi", ["u32", "s32"], 2)
    yield from forms("mad24.lo|hi", ["u32", "s32"], 3)
    yield from forms("abs|neg", ["s16", "s32", "s64"], 1)
    for narrow, wide in zip(INTEGERS, INTEGERS[2:], strict=False):
        yield form(f"mul.wide.{narrow}", wide, narrow, narrow)
        yield form(f"mad.wide.{narrow}", wide, narrow, narrow, wide)
    for first, second in itertools.product(["u32", "s32"], repeat=2):
        for opcode in "dp4a", "dp2a.lo", "dp2a.hi":
            yield form(f"{opcode}.{first}.{second}", *["b32"] * 4)


def bit_forms() -> Iterator[str]:
    words = ["b16", "b32", "b64"]
    yield from forms("and|or|xor", [*words, "pred"], 2)
    yield from forms("not", [*words, "pred"], 1)
    yield from forms("cnot", words, 1)
    yield from forms("brev", words[1:], 1)
    yield from forms("shf.l|r.clamp|wrap", ["b32"], 3)
    yield from forms("bmsk.clamp|wrap", ["b32"], 2)
    yield from forms("szext.clamp|wrap", ["u32", "s32"], 2)
    for mode in "", "f4e", "b4e", "rc8", "ecl", "ecr", "rc16":
        yield form(f"prmt.b32.{mode}".rstrip("."), *["b32"] * 4)
    for table in 0x1E, 0x96, 0xE8:
        yield form("lop3.b32", *["b32"] * 4, rest=f", {table}")
    for kind in words:
        yield form(f"shl.{kind}", kind, kind, "u32")
    for kind in words + INTEGERS:
        yield form(f"shr.{kind}", kind, kind, "u32")
    for kind in words[1:]:
        yield form(f"popc.{kind}", "u32", kind)
        yield form(f"clz.{kind}", "u32", kind)
        yield form(f"bfi.{kind}", kind, kind, kind, "u32", "u32")
    for kind in INTEGERS[2:]:
        yield form(f"bfind.{kind}", "u32", kind)
        yield form(f"bfind.shiftamt.{kind}", "u32", kind)
        yield form(f"bfe.{kind}", kind, kind, "u32", "u32")


def float_forms() -> Iterator[str]:
    rounded = "|".join(ROUNDINGS)
    yield from forms(f"add|sub|mul.{rounded}.|ftz.|sat", ["f32"], 2)
    yield from forms(f"add|sub|mul|div.{rounded}", ["f64"], 2)
    yield from forms(f"div.{rounded}|approx|full.|ftz", ["f32"], 2)
    yield from forms(f"fma.{rounded}.|ftz.|sat", ["f32"], 3)
    yield from forms(f"fma.{rounded}", ["f64"], 3)
    yield from forms(f"rcp|sqrt.{rounded}|approx.|ftz", ["f32"], 1)
    yield from forms(f"rcp|sqrt.{rounded}", ["f64"], 1)
    yield from forms("rsqrt|sin|cos|lg2|ex2.approx.|ftz", ["f32"], 1)
    yield from forms("rcp|rsqrt.approx.ftz", ["f64"], 1)
    yield from forms("rsqrt.approx", ["f64"], 1)
    yield from forms("tanh.approx", ["f32", *HALVES], 1)
    yield from forms("ex2.approx", HALVES[:2], 1)
    yield from forms("ex2.approx.ftz", HALVES[2:], 1)
    yield from forms("abs|neg", ["f32", "f64", *HALVES], 1)
    yield from forms("abs|neg.ftz", ["f32", *HALVES[:2]], 1)
    yield from forms("copysign", ["f32", "f64"], 2)
    yield from forms("min|max", ["f64"], 2)
    yield from forms("min|max.|NaN", ["f32", *HALVES], 2)
    yield from forms("min|max.ftz", ["f32", *HALVES[:2]], 2)
    yield from forms("min|max.|NaN.xorsign.abs", ["f32", *HALVES], 2)
    yield from forms("add|sub|mul.rn.|ftz.|sat", HALVES[:2], 2)
    yield from forms("add|sub|mul.rn", HALVES[2:], 2)
    yield from forms("fma.rn.|ftz.|sat|relu", HALVES[:2], 3)
    yield from forms("fma.rn.|relu", HALVES[2:], 3)


def comparison_forms() -> Iterator[str]:
    ordered = ["eq", "ne", "lt", "le", "gt", "ge"]
    for test, kind in itertools.product(ordered, INTEGERS):
        yield form(f"setp.{test}.{kind}", "pred", kind, kind)
    for test in [*ordered, *(f"{each}u" for each in ordered), "num", "nan"]:
        for kind in FLOATS:
            yield form(f"setp.{test}.{kind}", "pred", kind, kind)
        yield form(f"setp.{test}.ftz.f32", "pred", "f32", "f32")
    for logic in "and", "or", "xor":
        yield form(f"setp.lt.{logic}.s32", "pred", "s32", "s32", "pred")
    for result, kind in itertools.product(["u32", "f32"], ["s32", "f32", "f64"]):
        yield form(f"set.lt.{result}.{kind}", result, kind, kind)
    for kind in HALVES:
        yield form(f"set.lt.{kind}.{kind}", kind, kind, kind)
        yield form(f"set.lt.u32.{kind}", "u32", kind, kind)
    for test in "finite", "infinite", "number", "notanumber", "normal", "subnormal":
        for kind in "f32", "f64":
            yield form(f"testp.{test}.{kind}", "pred", kind)
    for kind in "s32", "f32":
        yield form(f"slct.b32.{kind}", "b32", "b32", "b32", kind)
    yield form("selp.b64", "b64", "b64", "b64", "pred")


def conversion_forms() -> Iterator[str]:
    def convert(options: str, to: str, source: str, count: int = 1) -> str:
        return form(f"cvt.{options}.{to}.{source}", to, *[source] * count)

    for to, source in itertools.permutations(["u8", "s8", *INTEGERS], 2):
        yield convert("", to, source)
        widens = bits_of(to) > bits_of(source) and (to[0], source[0]) != ("u", "s")
        if not widens:
            yield convert("sat", to, source)
    for rounding, real in itertools.product(ROUNDINGS, FLOATS):
        yield convert(f"{rounding}i", real, real)
        for whole in INTEGERS if real == "bf16" else ["u8", "s8", *INTEGERS]:
            yield convert(f"{rounding}i", whole, real)
            yield convert(rounding, real, whole)
    for to, source in itertools.permutations(FLOATS, 2):
        for rounding in ROUNDINGS if bits_of(to) <= bits_of(source) else [""]:
            yield convert(rounding, to, source)
    for options in "sat", "ftz", "rmi.ftz", "rpi.ftz.sat":
        yield convert(options, "f32", "f32")
    yield convert("rpi.ftz", "s32", "f32")
    yield convert("rn.ftz", "f32", "f64")
    yield convert("ftz", "f64", "f32")
    yield convert("rn.sat", "f16", "f32")
    for rounding, half in itertools.product(["rn", "rz"], ["f16", "bf16"]):
        yield convert(rounding, f"{half}x2", "f32", 2)
        for limit in "relu", "satfinite":
            yield convert(f"{rounding}.{limit}", half, "f32")
            yield convert(f"{rounding}.{limit}", f"{half}x2", "f32", 2)
    for options in "rna", "rna.satfinite", "rn", "rz", "rn.relu":
        yield convert(options, "tf32", "f32")
    for pair in "e4m3x2", "e5m2x2":
        yield convert("rn", "f16x2", pair)
        for options in "rn.satfinite", "rn.satfinite.relu":
            yield convert(options, pair, "f32", 2)
            yield convert(options, pair, "f16x2")


def warp_forms() -> Iterator[str]:
    for mode in "up", "down", "bfly", "idx":
        yield form(f"shfl.sync.{mode}.b32", *["b32"] * 4, rest=", -1")
    for mode in "all", "any", "uni":
        yield form(f"vote.sync.{mode}.pred", "pred", "pred", rest=", -1")
    yield form("vote.sync.ballot.b32", "b32", "pred", rest=", -1")
    for mode, kind in itertools.product(["any", "all"], ["b32", "b64"]):
        yield form(f"match.{mode}.sync.{kind}", "b32", kind, rest=", -1")
    for each in forms("redux.sync.add|min|max", ["u32", "s32"], 1):
        yield f"{each}, -1"
    for each in forms("redux.sync.and|or|xor", ["b32"], 1):
        yield f"{each}, -1"


def atomic_forms() -> Iterator[str]:
    """The first operand is what the memory held, and the result is what it holds afterwards."""
    yield from forms("atom.global.add", ["u32", "s32", "u64", "f32", "f64"], 2)
    yield from forms("atom.global.add.noftz", HALVES, 2)
    yield from forms("atom.global.min|max", INTEGERS[2:], 2)
    yield from forms("atom.global.inc|dec", ["u32"], 2)
    yield from forms("atom.global.and|or|xor|exch", ["b32", "b64"], 2)
    yield from forms("atom.global.cas", ["b16", "b32", "b64"], 3)


FAMILIES = [
    integer_forms,
    bit_forms,
    float_forms,
    comparison_forms,
    conversion_forms,
    warp_forms,
    atomic_forms,
]


def bits_of(kind: str) -> int:
    if kind.endswith("x2"):
        return 16 if kind.startswith("e") else 32
    return 16 if kind == "pred" else int(re.sub(r"\D", "", kind))


def float_operands(kind: str, draw: random.Random) -> tuple[list[int], list[int]]:
    exponent, fraction = FLOATS[kind]
    sign, bias = 1 << exponent + fraction, (1 << exponent - 1) - 1
    infinity, normal = sign - (1 << fraction), 1 << fraction

    def bits(value: float) -> int:
        (double,) = struct.unpack("Q", struct.pack("d", value))
        return (double >> 52 - fraction) - (1023 - bias << fraction)

    both = [0, 1, normal - 1, normal, infinity - 1, infinity, *map(bits, [0.5, 1, 2.5])]
    edges = [*both, *(sign | each for each in both), sign - 1, infinity + 1]
    edges += [bits(1) + 1, bits(1.5), bits(255.5), bits(32768)]

    def drawn() -> int:
        power = draw.choice([3, 3, min(bias, 70), bias])
        magnitude = bias + draw.randint(-power, power) << fraction
        # Few digits make ties for the narrower types.
        digits = draw.choice(
            [fraction, fraction, *(min(fraction, n) for n in (4, 8, 11))]
        )
        magnitude |= draw.getrandbits(digits) << fraction - digits
        return draw.getrandbits(1) * sign | magnitude

    return edges, [drawn() for _ in range(THREADS)]


def integer_operands(bits: int, draw: random.Random) -> tuple[list[int], list[int]]:
    top = 1 << bits - 1
    edges = [0, 1, 2, 3, 7, 8, 15, 16, 24, 31, 32, 33, 63, 64, 127, 128, 255, 256]
    edges += [top - 1, top, top + 1, -1, -2, -129]
    drawn = [
        draw.getrandbits(draw.choice([5, bits // 2, bits, bits]))
        for _ in range(THREADS)
    ]
    return [each % (1 << bits) for each in edges], drawn


@functools.cache
def operands(kind: str, position: int) -> list[int]:
    """The first two positions have each pair of edge cases."""
    if kind.endswith("16x2"):
        lows, highs = (operands(kind[:-2], position + n) for n in (0, 2))
        return [low | high << 16 for low, high in zip(lows, highs, strict=True)]
    draw = random.Random(f"{kind} {position}")
    edges, drawn = (
        float_operands(kind, draw)
        if kind in FLOATS
        else integer_operands(bits_of(kind), draw)
    )
    pairs = list(itertools.product(edges, repeat=2))
    chosen = [pair[position] if position < 2 else draw.choice(edges) for pair in pairs]
    return chosen + drawn[len(chosen) :]


def kernel_of(text: str) -> str:
    types = re.findall(r"<(\w+)>", text)
    widths = [max(bits_of(kind), 16) for kind in types]
    names = [f"{'p' if kind == 'pred' else 'r'}{i}" for i, kind in enumerate(types)]
    lines = [f".reg .b{width} r{i}; .reg .pred p{i};" for i, width in enumerate(widths)]
    for i, kind in list(enumerate(types))[1:]:
        lines.append(f"ld.global.b{widths[i]} r{i}, [cell+{i * THREADS * 8}];")
        if kind == "pred":
            lines.append(f"and.b16 r{i}, r{i}, 1; setp.ne.b16 p{i}, r{i}, 0;")
    store = f"st.global.b{widths[0]} [cell],"
    if text.startswith("atom"):
        lines.append(f"{store} r1;")
        names[1] = "[cell]"
    lines.append(re.sub(r"<\w+>", "{}", text).format(*names) + ";")
    if types[0] == "pred":
        lines.append("selp.b16 r0, 1, 0, p0;")
    if not text.startswith("atom"):
        lines.append(f"{store} r0;")
    return f"""
        .version 8.7
        .target sm_90
        .address_size 64
        .visible .entry run(.param .u64 cells) {{
            .reg .b32 thread; .reg .b64 cell;
            ld.param.u64 cell, [cells];
            mov.u32 thread, %tid.x;
            mad.wide.u32 cell, thread, 8, cell;
            {" ".join(lines)}
            ret;
        }}"""


class Device:
    """CUDA's driver, and one row of memory for the results and for each operand."""

    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context, self.cells = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call(
            "cuMemAlloc_v2", ctypes.byref(self.cells), ctypes.c_size_t(40 * THREADS)
        )

    def call(self, name: str, *arguments: object) -> None:
        if code := self.driver[name](*arguments):
            raise RuntimeError(f"{name} gave {code}")

    def run(self, text: str) -> np.ndarray:
        types = re.findall(r"<(\w+)>", text)[1:]
        rows = [operands(kind, i) for i, kind in enumerate(types)]
        cells = np.array([[0] * THREADS, *rows], np.uint64)
        host, size = ctypes.c_void_p(cells.ctypes.data), ctypes.c_size_t(cells.nbytes)
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), kernel_of(text).encode())
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"run")
        self.call("cuMemcpyHtoD_v2", self.cells, host, size)
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(self.cells))
        self.call(
            "cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, arguments, None
        )
        self.call("cuMemcpyDtoH_v2", host, self.cells, size)
        self.call("cuModuleUnload", module)
        return cells[0]


def checksum(text: str, results: np.ndarray) -> str:
    """All NaNs count as one, since PTX leaves their bits open."""
    kind = re.findall(r"<(\w+)>", text)[0].replace("tf32", "f32").removesuffix("x2")
    if kind in FLOATS:
        exponent, fraction = FLOATS[kind]
        sign = 1 << exponent + fraction
        elements = results.view(f"u{bits_of(kind) // 8}")
        is_nan = (elements & sign - 1) > sign - (1 << fraction)
        results = np.where(is_nan, sign - 1, elements).astype(elements.dtype)
    return f"{zlib.crc32(results.tobytes()):08x}"


def main() -> None:
    device, results, answers = Device(), {}, {}
    for text in itertools.chain(*(family() for family in FAMILIES)):
        try:
            results[text] = device.run(text)
            answers[text] = checksum(text, results[text])
        except RuntimeError as error:
            answers[text] = str(error)
    print(json.dumps(answers, indent=0))
    if sys.argv[1:]:
        np.savez_compressed(sys.argv[1], **results)


if __name__ == "__main__":
    main()
