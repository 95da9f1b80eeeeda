import pytest

from hopline.errors import InvalidError
from hopline.links.codes import CodeRules, Pasted

RULES = CodeRules(generated_length=7, reserved_words=["Brand"])


@pytest.mark.parametrize(
    "code",
    [
        "a",
        "a" * 64,
        "v1.2_b-3",
        "活动",
        "二〇二七",
        "हिन्दी",
        "٣",
        "🎉",
        "👩🏽‍💻",
        "🇨🇳",
        "1️⃣",
        "❤️",
        "--",
    ],
)
def test_a_custom_code_may_be_in_any_script_and_is_found_in_a_path(code):
    assert RULES.check_custom(code) == code
    assert RULES.in_path(code).code == code


def test_a_code_is_composed_before_it_is_measured():
    assert RULES.check_custom("e\u0301" * 64) == "é" * 64


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("", "1 to 64"),
        ("a" * 65, "1 to 64"),
        ("sale?x=1", r"'\?'"),
        ("a b", r"U\+0020"),
        ("a/b", "'/'"),
        ("a+", r"'\+'"),
        ("a\x00", r"U\+0000"),
        ("a\u202eb", r"U\+202E"),
        ("活动。", "'。'"),
        ("\u200d\u3164", "can be seen"),
        (".a", "start or end"),
        ("a.", "start or end"),
        ("Admin", "'Admin', which is a reserved"),
        ("ROBOTS.TXT", "reserved"),
        ("-", "reserved"),
        ("bRAND", "reserved"),
    ],
)
def test_a_refusal_names_the_character_or_the_word(code, reason):
    with pytest.raises(InvalidError, match=reason):
        RULES.check_custom(code)


@pytest.mark.parametrize(
    ("path", "pasted"),
    [
        ("promo/", Pasted("promo")),
        ("promo.", Pasted("promo")),
        ("promo).", Pasted("promo")),
        ("promo。回T退订", Pasted("promo")),
        ("promo+).", Pasted("promo", wants_preview=True)),
        ("PREVIEW/promo", Pasted("promo", wants_preview=True)),
        ("promo)+", Pasted("promo")),
        ("cafe\u0301", Pasted("café", "caf")),
        ("aZ3k9Qx回T退订", Pasted("aZ3k9Qx回T退订", "aZ3k9Qx")),
        ("aZ3k9Qx" + "长" * 100, Pasted("", "aZ3k9Qx")),
        ("my-sale回T退订", Pasted("my-sale回T退订", "my-sale")),
        ("a-b回T退订", Pasted("a-b回T退订")),
        ("", Pasted("")),
        ("...", Pasted("")),
        ("a" * 65, Pasted("")),
    ],
)
def test_text_that_sticks_to_a_code_is_cut_off(path, pasted):
    assert RULES.in_path(path) == pasted
