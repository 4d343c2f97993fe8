import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from npu.compiler.text.modules import parse_module, print_module
from npu.compiler.vendor.qnn import SOC_IDS
from npu.dialects import target
from npu.dialects.errors import NpuError
from npu.dialects.sizes import MIB, format_size, parse_size
from npu.dialects.target import builtin_chips, builtin_targets, chip_of, load_chip
from npu.dialects.tensors import BF16, F16, F32
from npu.passes.pipeline import run_pipeline
from npu.passes.set_target import SetTarget


@pytest.mark.parametrize("text", ["2MiB", "2M", "2 MB", "2048k", " 2mib ", "2097152", "2097152B", 2097152])
def test_every_unit_is_binary(text):
    assert parse_size(text) == 2097152


@pytest.mark.parametrize("text", ["", "MiB", "-1M", "2T", "1e6", "1.5", "2,097,152", "٢M", "9" * 5000], ids=len)
def test_not_a_size(text):
    with pytest.raises(NpuError, match="is not a"):
        parse_size(text)


@pytest.mark.parametrize(("count", "text"), [(0, "0 B"), (1023, "1023 B"), (102400, "100 KiB"), (1572864, "1.5 MiB")])
def test_format_size(count, text):
    assert (format_size(count), parse_size(text)) == (text, count)


def test_builtin_chips():
    chips = builtin_chips()
    assert [(chip.name, chip.arch, chip.capacity_bytes // MIB) for chip in chips] == [
        ("qcm6490", 68, 2),
        ("qcs9100", 73, 8),
        ("sa8255", 73, 8),
        ("sa8295", 68, 8),
        ("sa8797", 81, 16),
        ("sar2230p", 81, 4),
        ("sm8350", 68, 4),
        ("sm8450", 69, 8),
        ("sm8475", 69, 8),
        ("sm8550", 73, 8),
        ("sm8650", 75, 8),
        ("sm8750", 79, 8),
        ("sm8845", 81, 8),
        ("sm8850", 81, 8),
        ("ssg2115p", 73, 2),
        ("ssg2125p", 73, 2),
        ("sw6100", 81, 4),
        ("sxr1230p", 73, 2),
        ("sxr2230p", 69, 8),
        ("sxr2330p", 79, 8),
    ]
    assert set(SOC_IDS) == {chip.name for chip in chips}
    for chip in chips:
        assert (F16 in chip.matrix_types) == (F16 in chip.vector_types) == (chip.arch > 68)
        assert not {F32, BF16} & chip.matrix_types
        assert chip.dma.max_stride == 2 ** (24 if chip.arch >= 75 else 16) - 1


@pytest.mark.parametrize("name", [chip.name for chip in builtin_targets()])
def test_every_figure_says_how_it_is_known(name):
    lines = (Path(target.__file__).with_name("chips") / f"{name}.toml").read_text().splitlines()
    notes = [above for above, line in pairwise(lines) if re.match(r"(?!family|base)\w+ =", line)]
    assert notes and all(re.match(r"# (published|measured by others|fitted|guessed): \w", note) for note in notes)


def test_users_chip_outlives_its_file(tmp_path):
    path = tmp_path / "my chip.toml"
    text = 'base = "sm8650"\ncores = 2\nreserved_bytes = "1MiB"\nmatrix_types = ["bf16"]\n[dma]\nmax_rows = 9\n'
    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    module = parse_module("")
    run_pipeline(module, [SetTarget(str(path))])
    path.unlink()
    base = load_chip("sm8650")
    assert chip_of(parse_module(print_module(module))) == replace(
        base,
        name="my chip",
        cores=2,
        reserved_bytes=MIB,
        capacity_bytes=7 * MIB,
        matrix_types=frozenset([BF16]),
        dma=replace(base.dma, max_rows=9),
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vtcm_byte = 1", "did you mean 'vtcm_bytes'?"),
        ("[dma]\nmax_row = 1", "did you mean 'dma.max_rows'?"),
        ("cores = true", "cores must be a whole number from 1 to 64"),
        ('vtcm_bytes = "lots"', "vtcm_bytes: 'lots' is not a size"),
        ('reserved_bytes = "8MiB"', "must leave at least 2048"),
        ("instruction_boundary_bytes = 3000", "must be a multiple of 2048"),
        ('matrix_types = "f16"', "must be a list"),
        ('family = "tpu"', "no back end for the family 'tpu'"),
        ("name = 3", "name must be one line of text"),
        ("cores = ", "not valid TOML"),
    ],
)
def test_bad_chip_file(tmp_path, line, message):
    path = tmp_path / "chip.toml"
    path.write_text(f'base = "sm8650"\n{line}\n')
    with pytest.raises(NpuError, match=re.escape(message)) as raised:
        load_chip(path)
    assert raised.value.place == str(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("sm8650x", "did you mean 'sm8650'"), ("m3", "no Hexagon chip"), ("no.toml", "cannot read")],
)
def test_unknown_target(name, message):
    with pytest.raises(NpuError, match=message):
        load_chip(name)


def test_budget():
    chip = load_chip("sm8350")
    assert chip.with_budget(4095).capacity_bytes == 2048
    with pytest.raises(NpuError, match="more than the 4 MiB"):
        chip.with_budget(4 * MIB + 1)
    with pytest.raises(NpuError, match="write it like 2MiB"):
        chip.with_budget(2)


def test_module_without_a_target():
    with pytest.raises(NpuError, match="run set-target"):
        chip_of(parse_module(""))


@pytest.mark.parametrize("name", ["sm7675", "SM8635", "qcs6490"])
def test_another_part_number_is_not_taken_for_a_misspelling(name):
    with pytest.raises(NpuError, match=r"npu targets.*vtcm_bytes") as caught:
        load_chip(name)
    assert "did you mean" not in caught.value.message
