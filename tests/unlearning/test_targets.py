import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedforget.arguments import gather_settings
from tests.support.files import workbook
from unlearning.errors import InputError
from unlearning.io.id_list import read_id_list
from unlearning.protocol.targets import Target, parse_target, resolve, split_targets

NAMES = st.text(st.characters(exclude_categories=("C", "Z")), min_size=1) | st.sampled_from(
    ['a, "b"; c']
)


@given(st.lists(st.lists(NAMES, min_size=1, max_size=3, unique=True), min_size=1, max_size=3))
def test_any_names_survive_being_written_and_read(value_lists):
    targets = [Target("class", tuple(values)) for values in value_lists]
    setting = ";".join(target.written() for target in targets)
    assert list(map(parse_target, split_targets(setting))) == targets


@pytest.mark.parametrize(
    ("classes", "value", "name"),
    [
        ("Bag Coat", "1", "Coat"),
        ("Bag Coat", "coat", "Coat"),
        ("1 2 3", "1", "1"),
        ("1 2 3", "0", None),
        ("a b", "2", None),
    ],
)
def test_class_by_name_or_by_unambiguous_index(classes, value, name):
    target = parse_target(f"class:{value}")
    if name:
        assert resolve(target, classes.split(), []).values == (name,)
    else:
        with pytest.raises(InputError, match="The classes are"):
            resolve(target, classes.split(), [])


@pytest.mark.parametrize(
    "text", ["3", "class:", "class:a,,b", "person:3", 'class:"a', "samples:", "samples:/no/file"]
)
def test_malformed_target(text):
    with pytest.raises(InputError):
        parse_target(text)


@pytest.mark.parametrize(
    "content",
    [
        b"007\nb 2\n\xc3\xa9\n",
        b"\xef\xbb\xbf007\r\n\r\n b 2 \r\n007\r\n\xc3\xa9",
        "```csv\nid\n007\nb 2\né\n```\n".encode(),
        "007\rb 2\ré".encode("utf-16"),
        'ID\n"007"\n"b 2"\né\n'.encode(),
        "Erasure list, March\n\nname;Id;note\nx;007;\n;;\ny;b 2;a,b\nz;é;\n".encode(),
        'sep=,\nid,note\n007,"two\nlines"\nb 2,\nid,note\né,\n'.encode(),
        "note\t id \n\t007\n\tb 2\n\té\n".encode(),
    ],
)
def test_id_lists_as_people_save_them(content, tmp_path):
    (tmp_path / "ids").write_bytes(content)
    assert read_id_list(tmp_path / "ids") == ["007", "b 2", "é"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no ids"),
        (b"a,1\nb,2\n", "Line 1 .* no header"),
        (b"id,id\n1,2\n", "Two columns"),
        (b'id,note\nr1,"by phone\nr2,letter\n', "quote that opens in line 2"),
        (b"id,note\nr1,letter\n,by phone\n", "no single id in line 3"),
        (b"alice\nid\nbob\n", "Line 1 .* above the header"),
        (b"Jos\xe9\n", "not UTF-8"),
        (b"id\n1.23457E+15\n", "spreadsheet"),
        (b"x" * (16 * 2**20 + 1), "16 MiB"),
        (b"\n".join(b"%d" % n for n in range(100_001)), "limit is 100,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_or_oversized_id_list_is_refused(content, message, tmp_path):
    (tmp_path / "ids").write_bytes(content)
    with pytest.raises(InputError, match=message):
        parse_target(f"samples:{tmp_path / 'ids'}")


def test_list_of_subjects_in_a_workbook(tmp_path):
    lines = [["Erasure list"], ["ticket", "Subject"], ["T-1", "007"], ["T-2", 1042.0]]
    target = parse_target(f"subjects:{workbook(tmp_path / 'list.xlsx', March=lines)}")
    assert target == Target("subject", ("007", "1042"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_file_under_arguments(encoding, tmp_path):
    (tmp_path / "run.toml").write_bytes(
        "rounds = 3\r\nseed = 1\r\n[fused]\r\nlr = 0.5\r\n".encode(encoding)
    )
    given = gather_settings(tmp_path / "run.toml", ["seed=2", 'data="digits"'])
    assert given == {"rounds": 3, "seed": "2", "fused.lr": 0.5, "data": "digits"}
