import pytest

from npu.compiler.workflows.pack import check_offsets, format_buffers, place_buffers, read_buffers
from npu.dialects.errors import NpuError
from npu.passes.solvers.packing.blocks import Block, Outcome, pack
from support.needs import shared
from support.packing import assert_packed, can_be_placed, full_memory, reversed_in_time, shuffled

HEADER = "id,lower,upper,size\n"
PLACED = "id,lower,upper,size,offset"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "in.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_buffers(path)

    return read


def as_csv(blocks):
    return HEADER + "".join(f"{n},{block.lower},{block.upper},{block.size}\n" for n, block in enumerate(blocks))


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "a,0,2,8\nb,1,3,4",
        "sep=;\r\nid;lower;upper;size\r\na;0;2;8\r\nb;1;3;4\r\n",
        'Buffers by id and size, 7" model,,,\n# exported 2026-01-02\n\n' + HEADER + "a,0,2,8\nb,1,3,4",
        "\ufeffid,lower,upper,size\r\na,0,2,8\r\nb,1,3,4\r\n",
        "id,lower,upper,size\ra,0,2,8\rb,1,3,4\r",
        "\n;;;\nSize;ID;Upper;Lower\n\n8;a;2;0\n4;b;3;1\n;;;\n",
        '"id", "lower", "upper", "size"\n"a,1", 0 , 2, 8\nb, 1, 3, +4\n',
        "id  lower upper size\na   0     2     8\nb   1     3     4\n",
        "id  lower upper size \na   0     2     8\nb   1     3     4  \n",
        "id|lower|upper|size|alignment\na|0|2|8|4\nb|1|3|4|\n",
        "id\tlower\tupper\tsize\na\t0\t2\t8\nb\t1\t3\t4\n".encode("utf-16"),
    ],
)
def test_ways_of_writing_the_same_table(read, content):
    assert read(content).blocks == [Block(0, 2, 8), Block(1, 3, 4)]


@pytest.mark.parametrize(
    ("content", "written"),
    [
        (HEADER, f"{PLACED}\n"),
        ('ID;size;lower;upper;note\né;8;0;1;"x;\ny"\n', f'{PLACED},note\né,0,1,8,0,"x;\ny"\n'),
        ("id,Offset,lower,upper,size,\na,77,0,1.0,8,\n", f"{PLACED}\na,0,1,8,0\n"),
    ],
)
def test_output_has_one_format_and_keeps_other_columns(read, content, written):
    table = read(content)
    assert format_buffers(table, place_buffers(table, 8)).decode() == written


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("", "in.csv: error: no column named id, lower, upper, size"),
        ("id,start,upper,size\n", "in.csv:1: error: no column named lower;"),
        ("id,lower,upper,size,SIZE\n", "in.csv:1: error: 2 columns are named size"),
        (HEADER + "\na,0,1\n", "in.csv:3: error: this row has 3 fields, but the header has 4"),
        (HEADER + '"a\nb",0,1,8\nc,0,1,8.5\n', "in.csv:4: error: size is '8.5', but must be a whole number"),
        (HEADER + f"a,0,{'9' * 19},8\n", "in.csv:2: error: upper is .* up to 18 digits"),
        (HEADER + "a,0,1,-8\n", "in.csv:2: error: size is -8"),
        (HEADER + "a,3,3,8\n", r"in.csv:2: error: upper \(3\) must exceed lower \(3\)"),
        (HEADER + "a,0,1,8\na,1,2,8\n", "in.csv:3: error: the id 'a' is already used at .*in.csv:2"),
        (HEADER + '"a,0,1,8\nb,1,2,8\n', "in.csv:2: error: this row is not valid CSV"),
        (HEADER.encode() + b"\xe9,0,1,8\n", "in.csv:2: error: this is not UTF-8"),
        ("id,lower,upper,size,alignment\na,0,1,8,0\n", "in.csv:2: error: alignment is 0"),
        ("id,lower,upper,size,alignment\na,0,1,8,8\nb,0,1,4,1\n", "in.csv:2: error: alignment is 8, .* multiples of 4"),
    ],
)
def test_errors_name_the_line(read, content, error):
    with pytest.raises(NpuError, match=error):
        read(content)


def test_unreadable_file(tmp_path):
    with pytest.raises(NpuError, match=r"absent\.csv: error: cannot read"):
        read_buffers(tmp_path / "absent.csv")


def test_impossible_by_live_bytes(read):
    with pytest.raises(NpuError, match="impossible: 12 bytes are live at once, but the capacity is 11"):
        place_buffers(read(HEADER + "a,0,2,8\nb,1,3,4\n"), 11)


def test_impossible_by_search(read):
    # The halves force the three single bytes into the same half of the memory.
    spans = [(0, 1, 2), (0, 2, 2), (1, 3, 1), (1, 4, 1), (2, 4, 1), (3, 5, 2), (4, 5, 2)]
    blocks = [Block(*span) for span in spans]
    assert not can_be_placed(blocks, [[range(at, at + size) for at in range(5 - size)] for _, _, size in spans])
    with pytest.raises(NpuError, match=r"impossible: at most 4 bytes .* complete search"):
        place_buffers(read(as_csv(blocks)), 4)


def test_not_found(read):
    with pytest.raises(NpuError, match=r"not found: .* within 3 search nodes, though one may exist"):
        place_buffers(read(as_csv(full_memory(0, 80, 1024))), 1024, budget=3)


@pytest.mark.parametrize("offsets", [(0, 7), (3, 0), (0, 0), (0, 9), (-1, 8)])
def test_the_check_catches_a_wrong_answer(offsets):
    blocks = [Block(0, 2, 8), Block(1, 3, 4)]
    check_offsets(blocks, (0, 8), 12)
    with pytest.raises(RuntimeError, match="the packer"):
        check_offsets(blocks, offsets, 12)


@pytest.mark.parametrize("vary", [list, shuffled, reversed_in_time])
@pytest.mark.parametrize("name", [*"BC", *(pytest.param(name, marks=pytest.mark.slow) for name in "ADEFGHIJK")])
def test_minimalloc_instances(name, vary):
    capacity = 1_048_576
    blocks = vary(read_buffers(shared(f"packing/{name}.{capacity}.csv")).blocks)
    assert pack(blocks, capacity, budget=0).outcome is Outcome.NOT_FOUND
    assert_packed(blocks, pack(blocks, capacity).offsets, capacity)


@pytest.mark.parametrize("text", ["102400.0", "1.024000000000000000e+05", "100KiB", "100 kB"])
def test_ways_of_writing_a_size(read, text):
    assert read(f"{HEADER}a,0.0,1e+05,{text}\n").blocks == [Block(0, 100_000, 102_400)]


@pytest.mark.parametrize("text", ["4.000", "1.04858E+06", "1.55e+01", "9e+99", "4 words", "nan"])
def test_numbers_that_could_be_misread(read, text):
    with pytest.raises(NpuError, match="whole number"):
        read(f"{HEADER}a,0,2,{text}\n")


def test_a_row_of_totals_is_no_buffer(read):
    with pytest.raises(NpuError, match=r":4: .*total of those above"):
        read(b"id,lower,upper,size\na,0,2,4\nb,1,3,8\nTotal,1,5,12\n")


def test_lines_are_counted_from_the_title(read):
    with pytest.raises(NpuError, match=r"in\.csv:4: error: size is 'x'"):
        read("Buffers\n\n" + HEADER + "a,0,2,x\n")


def test_a_buffer_above_the_header_is_not_taken_for_a_title(read):
    with pytest.raises(NpuError, match=r"in\.csv:1: error: .* above the header"):
        read("a,0,2,8\n" + HEADER + "z,1,3,4\n")


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+2", "@SUM(A1)"])
def test_text_is_not_written_as_a_formula(text, read):
    written = format_buffers(read(f"id,lower,upper,size,{text},bias\n{text},-1,2,8,{text},-0.5\n"), [0])
    assert written.decode() == f"{PLACED},'{text},bias\n'{text},-1,2,8,0,'{text},-0.5\n"
    assert format_buffers(read(written), [0]) == written
