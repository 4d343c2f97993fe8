import argparse

import pytest

from npu.dialects.errors import NpuError
from npu.tools.commands import pack

PLACED = "id,lower,upper,size,offset\ninput,0,2,4096,8192\nhidden,1,3,8192,0\noutput,2,4,4096,8192\n"


@pytest.fixture
def npu_pack(tmp_path):
    buffers = tmp_path / "buffers.csv"
    buffers.write_text("id,lower,upper,size\ninput,0,2,4096\nhidden,1,3,8192\noutput,2,4,4096\n")
    parser = argparse.ArgumentParser()
    pack.add_arguments(parser)
    return lambda *words: pack.run(parser.parse_args([str(buffers), *map(str, words)]))


def test_prints_or_writes_the_table(npu_pack, tmp_path, capsys):
    npu_pack("--capacity", "12KiB")
    assert capsys.readouterr().out == PLACED
    npu_pack("--capacity", 12288, "--budget", 0, "-o", tmp_path / "placed.csv")
    assert (tmp_path / "placed.csv").read_text() == PLACED
    assert capsys.readouterr().out == "Placed 3 buffers within 12 KiB (12288 bytes).\n"


def test_failure_leaves_an_earlier_output_alone(npu_pack, tmp_path):
    output = tmp_path / "placed.csv"
    output.write_text("earlier")
    with pytest.raises(NpuError, match="impossible"):
        npu_pack("--capacity", "8KiB", "-o", output)
    assert output.read_text() == "earlier"


@pytest.mark.parametrize("words", [("--capacity", "lots"), ("--capacity", "1MiB", "--budget", "-1")])
def test_a_bad_number_is_a_wrong_call(npu_pack, capsys, words):
    with pytest.raises(SystemExit) as stopped:
        npu_pack(*words)
    assert stopped.value.code == 2
    assert "write it like" in capsys.readouterr().err
