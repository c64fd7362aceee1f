import pytest

from mfpipe.pipeline.base.documents import MAX_YAML_BYTES, read_yaml
from mfpipe.pipeline.base.errors import InputError

ALIAS_EXPANSION = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))


def test_yaml_aliases_are_expanded(tmp_path):
    (tmp_path / "a.yaml").write_text("\ufeffa: &x [1, 2]\nb: *x\n", encoding="utf-8")
    assert read_yaml(tmp_path / "a.yaml") == {"a": [1, 2], "b": [1, 2]}


@pytest.mark.parametrize(
    ("text", "error_message"),
    [
        ("[" * 5000, "nested more than"),
        (ALIAS_EXPANSION, "expands to more than"),
        ("a: &a [*a]", "expands to more than"),
        ("#" * (MAX_YAML_BYTES + 1), "larger than the limit"),
        ("a: [", "not valid YAML"),
    ],
    ids=range(5),
)
def test_oversized_or_invalid_document_is_refused(text, error_message, tmp_path):
    (tmp_path / "document").write_text(text)
    with pytest.raises(InputError, match=error_message):
        read_yaml(tmp_path / "document")
