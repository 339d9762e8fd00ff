"""The masking kernel against its specification, which is a regular expression."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddbits.kinds.log.kind import Log
from oddbits.kinds.log.masking import MaskRules, find_variables, mask_lines
from oddbits.store.legacy.logs import ReleasedLog

CALENDAR = (
    "Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    "|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?|(?:Mon|Fri|Sun)(?:day)?|Tue(?:sday)?|Wed(?:nesday)?"
    "|Thu(?:rsday)?|Sat(?:urday)?|[AP]M|UTC|GMT|[CEMP][SD]T|[CEW]ES?T|BST|(?:A[CEW]|NZ)[SD]T"
)
HEX = "[0-9a-f]"
VALUE = rf"""
    (?: {HEX}{{8}} (?:-{HEX}{{4}}){{3}} -{HEX}{{12}}     # a UUID
      | {HEX}{{1,4}}+ (?: ::? {HEX}{{1,4}}+ ){{2,7}}     # an IPv6 or a hardware address
      | [a-z]*+ [0-9] [a-z0-9]*+                         # any word with a digit in it
      | [a-f]{{8,}}+ | {CALENDAR}
    ) (?![a-z0-9])
"""
VALUES = rf"{VALUE} (?: [-+.:,/] {VALUE} )*+"
UNIT = r"\ (?: [kmgt]?i?b | [mnu]?s ) \b"
SYSLOG_MONTH = r"^ \S{3,6} (?=\ \d\d?\ \d\d:\d\d)"
HTTP_STATUS = (
    r"""[1-5]\d\d\b (?: (?<="\ ...) | (?<=status=...) | (?<=status":...) | (?<=status":\ ...) )"""
)
HOST_NAME = r"""
    (?<![-./]) (?: [-a-z0-9]++ \. ){2,8}
    (?-i: com | net | org | edu | gov | info | biz | arpa | (?!py|js|ts|go|rb|rs|gz|xz) [a-z]{2} )
    (?! \.?[-\w] )
"""
VARIABLE_START = r"(?: [-+] | (?<![a-z0-9]) ) (?=[-a-z0-9])"
VARIABLE = rf"(?: {HOST_NAME} | {VALUES} (?: {UNIT} | \ ?µs\b )? )"
SUFFIX = "(?<=-) [b-df-hj-np-tv-xz]{5,}+"
PATTERNS = {
    rules: re.compile(rf"( {SYSLOG_MONTH} | {VARIABLE_START} {body} )", re.X | re.I | re.A)
    for rules, body in {
        MaskRules(False, False): rf"(?!{HTTP_STATUS}) {VALUES} (?:{UNIT})?",
        MaskRules(True, True): VARIABLE,
        MaskRules(True, True, True): VARIABLE.replace("[a-f]{8,}+", SUFFIX + "|[a-f]{8,}+"),
        MaskRules(True, False): rf"(?!{HTTP_STATUS}) {VARIABLE}",
    }.items()
}
WORDS = """
    a b s B S ib KiB mb ms us µs µS Z x 0 1 7 12 09 200 404 600 1234 12345 ab fe80 FACE deadbeef
    550e8400 -e29b -41d4-a716 -446655440000 abcdefab-cafe-beef-face-abcdefabcdef
    -qwzrt qwz com net info arpa COM uk De py gz .com .de a.b. www.example. 10.0.0.1 a.b.c.d.
"""
TOKENS = [
    *'-+.:,/_=" \t\ré日µμſK😀٣..:::---   ',
    *WORDS.split(),
    *("1:2:3:4:", "a:b:", "::", '" ', "status=", 'Status":', 'status": ', "status", " 1 10:00"),
    *("Dec", "Sept", "sat", "mayday", "Wednesday", "NZDT", "pm", "déc.", "1月", " 12 09:13"),
]


def assert_equals_pattern(lines, rules, max_count=64):
    pattern, masked = PATTERNS[rules], mask_lines(lines, rules, max_count)
    parts = list(map(pattern.split, lines))
    assert masked.templates.decode().split("\n")[:-1] == ["0".join(x[::2]) for x in parts]
    expected = ["".join(f"{text}\t" for text in x[1::2][:max_count]) for x in parts]
    assert masked.variables.decode().split("\n")[:-1] == expected
    spans, offsets = find_variables(lines, rules)
    assert spans.tolist() == [
        [offset + match.start(), offset + match.end()]
        for line, offset in zip(lines, offsets.tolist(), strict=False)
        for match in pattern.finditer(line)
    ]


def generate_lines(count, seed=0):
    """Give each line a few tokens of its own, so that long chains of one kind are frequent."""
    rng = np.random.default_rng(seed)
    alphabets = rng.integers(len(TOKENS), size=(count, 8))
    choices = rng.integers(rng.integers(1, 9, (count, 1)), size=(count, 16))
    rows = np.take_along_axis(alphabets, choices, 1).tolist()
    lengths = rng.integers(17, size=count)
    return ["".join(TOKENS[i] for i in row[:n]) for row, n in zip(rows, lengths, strict=True)]


@pytest.mark.parametrize("rules", PATTERNS)
def test_random_token_sequences_are_masked_as_by_the_pattern(rules):
    assert_equals_pattern(generate_lines(20_000), rules)


@given(
    st.lists(
        st.lists(
            st.sampled_from(TOKENS) | st.characters(codec="utf-8", exclude_characters="\n")
        ).map("".join)
    ),
    st.sampled_from(list(PATTERNS)),
    st.integers(0, 3),
)
def test_any_text_is_masked_as_by_the_pattern(lines, rules, max_count):
    assert_equals_pattern(lines, rules, max_count)


def test_every_short_word_is_a_keyword_only_if_the_pattern_says_so():
    letters = "abcdegijmnoprstuwz"
    words = [a + b + c for a in ["", *letters] for b in letters for c in letters]
    words += [f"{word}t" for word in words]
    words += re.sub(r"[(?:)]", "", CALENDAR).split("|")
    assert_equals_pattern([f"{word} 5 {word} a.b.{word}" for word in words], MaskRules(True, True))


@pytest.mark.parametrize("mask_version", [1, 2])
def test_template_indices_map_to_the_same_characters_of_the_line(mask_version):
    lines = [f"{line} é 5 ms end" for line in generate_lines(300) if line.isprintable()]
    kind = Log() if mask_version == 2 else ReleasedLog(mask_version=1)
    templates = kind.decode(kind.encode_lines(lines))
    indices = np.array([[0, len(template) - 7, len(template) - 3] for template in templates])
    expected = [[0, len(line) - 10, len(line) - 3] for line in lines]
    assert kind.unmask_indices(lines, indices).tolist() == expected
