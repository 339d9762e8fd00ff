"""Chat transcripts in JSON Lines, in which each line has a `messages` list."""

from collections.abc import Sequence

import msgspec


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None


class _Transcript(msgspec.Struct):
    messages: list[_Message]


_DECODER = msgspec.json.Decoder(_Transcript)


def extract_transcript(line: str) -> str:
    """Return the text of the messages of a transcript. Any other line is unchanged.

    >>> extract_transcript('{"id": 7, "messages": [{"role": "user", "content": "hello"}]}')
    'hello'
    """
    try:
        contents = [message.content or "" for message in _DECODER.decode(line).messages]
    except msgspec.DecodeError, ValueError, RecursionError:
        return line
    return " ".join(
        content if isinstance(content, str) else " ".join(part.text for part in content)
        for content in contents
    )


def is_chat(lines: Sequence[str]) -> bool:
    """Return whether most `lines` are transcripts. The last one may be truncated."""
    lines = lines[:-1] or lines
    return 2 * sum(extract_transcript(line) not in (line, "") for line in lines) > len(lines)
