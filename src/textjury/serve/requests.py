"""The bodies of requests. Decoding follows these types, so it stops at the first value that is too deep."""

import codecs
import re
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from textjury.serve.responses import HttpError

_LONE_SURROGATE = re.compile(
    rb"\\ud[89ab][\da-f]{2}(?!\\ud[c-f])|\\ud[c-f](?<!\\ud[89ab]..\\ud.)[\da-f]{2}", re.IGNORECASE
)


class TextRequest(msgspec.Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(description="One text.", examples=["not good at all"])] | UnsetType = UNSET
    texts: Annotated[list[str], Meta(description="Several texts, answered in order.")] | UnsetType = UNSET

    @property
    def all_texts(self) -> list[str]:
        return [str(self.text)] if self.texts is UNSET else self.texts


class PredictRequest(TextRequest):
    """Either `text` or `texts`, with options."""

    top: Annotated[int, Meta(ge=1, description="Give this many of the likeliest classes.")] = 1
    abstain_below: (
        Annotated[float, Meta(ge=0, le=1, description="Predict null below this. By default the run's own.")]
        | None
    ) = None
    probabilities: Annotated[bool, Meta(description="Also give every class's probability.")] = False


class ExplainRequest(TextRequest):
    """Either `text` or `texts`, and perhaps a `label` to explain instead of the predicted one."""

    label: str | bool | int | float | None = None


def parse[RequestT: TextRequest](body: bytes, kind: type[RequestT]) -> RequestT:
    try:
        request = _decode(body, kind)
    except msgspec.ValidationError as error:
        # msgspec's messages name types and positions. Only this one would quote the sender.
        fault = "The body has an unknown field" if "unknown field" in str(error) else error
        raise HttpError(422, f"{fault}. The fields are: {', '.join(kind.__struct_fields__)}.") from None
    except msgspec.DecodeError, UnicodeError:
        raise HttpError(400, 'The body is not JSON in UTF-8. Send, for example, {"text": "..."}.') from None
    if (request.text is UNSET) == (request.texts is UNSET):
        raise HttpError(422, 'Give exactly one of "text", a string, and "texts", a list of strings.')
    return request


def _decode[RequestT: TextRequest](body: bytes, kind: type[RequestT]) -> RequestT:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        # JavaScript leaves half a surrogate pair when it cuts a string. As in the library, that becomes "?".
        unambiguous = body.removeprefix(codecs.BOM_UTF8).replace(b"\\\\", b"\\u005c")
        return msgspec.json.decode(_LONE_SURROGATE.sub(b"?", unambiguous), type=kind)
