"""The saved format. `record` below is written from docs/flat.md alone, and what it makes must load for ever."""

import io
import struct
import zlib

import pytest
import torch
from support import randn

import tritongemm as tg


def record(format, dtype, n, k, body, outliers=0, group_size=0, version=1):
    rest = struct.pack("<8s8sQQQII", format, dtype, n, k, outliers, group_size, 0) + body
    return torch.tensor(list(b"TGFLATB\0" + struct.pack("<II", version, zlib.crc32(rest)) + rest), dtype=torch.uint8)


def lossless(scale=2.0**112, outliers=((0, 2, 0x7F80),)):
    entries = b"".join(struct.pack("<III", *each) for each in outliers)
    return record(b"lossless", b"bf16", 1, 3, struct.pack("<f", scale) + entries + b"\xc0\x01\0\xf7\0", len(outliers))


VERSION_1 = {
    "plain": (record(b"plain", b"fp16", 2, 1, struct.pack("<ee", 1.5, -2)), [[1.5], [-2]]),
    "lossless": (lossless(), [[1.5, -(1 + 2**-7) * 2**-1, torch.inf]]),
    "fp8": (record(b"fp8", b"fp16", 1, 3, struct.pack("<f", 0.5) + b"\x38\xfe\x01"), [[0.5, -224, 2**-10]]),
    "int8": (record(b"int8", b"bf16", 2, 2, struct.pack("<ff4b", 2, 0.5, 1, -128, 127, 0)), [[2, -256], [63.5, 0]]),
    "int4": (
        record(b"int4", b"fp16", 1, 33, struct.pack("<4e", 2, 8, 1, 0.5) + b"\xf0" * 16 + b"\x03", group_size=32),
        [[-16, 14] * 16 + [2.5]],
    ),
}


@pytest.mark.parametrize("format", VERSION_1)
def test_version_1_reads_and_writes_as_documented(device, format):
    stored, values = VERSION_1[format]
    flat = tg.FlatB.deserialize(stored, device)
    assert flat.unshuffle().tolist() == values
    assert torch.equal(flat.serialize(), stored)


@pytest.mark.parametrize("format", [None, "lossless", "fp8", "int8", "int4"])
def test_a_weight_of_several_blocks_comes_back_from_any_address(device, format):
    flat = tg.preshuffle(randn(700, 1001, device=device), format)
    stored = torch.cat((torch.zeros(1, dtype=torch.uint8), flat.serialize()))[1:]
    back = tg.FlatB.deserialize(stored, device)
    assert back.layout == flat.layout
    assert torch.equal(back.words, flat.words)


def test_a_pickle_holds_the_record():
    flat, file = tg.preshuffle(randn(70, 70), "int8"), io.BytesIO()
    torch.save(flat, file)
    assert flat.serialize().numpy().tobytes() in file.getvalue()
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False).unshuffle(), flat.unshuffle())


def test_every_cut_and_every_changed_byte_is_refused():
    good = lossless()
    for index in range(len(good)):
        changed = good.clone()
        changed[index] ^= 1
        for bad in (good[:index], changed):
            with pytest.raises(ValueError, match=r"stored (flat )?weight"):
                tg.FlatB.deserialize(bad)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (record(b"int8", b"bf16", 0, 0, b"", version=2), "version 2.*upgrade"),
        (lossless()[:-1], "cut short"),
        (torch.cat((lossless(), lossless())), "header calls for"),
        (lossless().float(), "uint8"),
        (record(b"int3", b"bf16", 0, 0, b""), "inconsistent"),
        (record(b"lossless", b"fp16", 0, 0, b""), "inconsistent"),
        (record(b"int4", b"fp16", 0, 0, b"", group_size=48), "inconsistent"),
        (record(b"plain", b"fp16", 2**40, 0, b""), "inconsistent"),
        (record(b"int8", b"fp16", 1, 1, struct.pack("<fb", torch.nan, 1)), "not finite"),
        (record(b"fp8", b"fp16", 1, 1, struct.pack("<fB", 1, 0x7F)), "not finite"),
        (lossless(scale=3.0 * 2**100), "power of two"),
        (lossless(outliers=[(1, 0, 0)]), "outside"),
        (lossless(outliers=[(0, 2**32 - 1, 0)]), "outside"),
        (lossless(outliers=[(0, 2, 0), (0, 2, 0)]), "order"),
        (lossless(outliers=[(0, 0, 0)]), "code is not zero"),
    ],
)
def test_a_bad_record_is_refused_with_the_cause(stored, message):
    with pytest.raises(ValueError, match=message):
        tg.FlatB.deserialize(stored)
