"""The model card and the licence file that go with a folder of exports."""

import re
from collections.abc import Callable
from pathlib import Path

from voxport.console import without_blank_columns
from voxport.metadata.manifest import UNKNOWN, Manifest, Source
from voxport.metadata.parity import PARITY_COLUMNS

_LAST_LINE = "`manifest.json` holds every figure and hash."
_GENERATED_CARD = re.compile(
    rb"^# [^\n]*\s+Exported by voxport .*?%s(\r?\n)?" % re.escape(_LAST_LINE).encode(), re.M | re.S
)


def plain(text: str) -> str:
    """Outside text, kept from acting as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&#!~$@])", r"\\\1", " ".join(text.split()))


def _origin(source: Source) -> str:
    if source.hub_id:
        repository = "/".join(source.hub_id.split("/")[:2])  # without a subfolder
        return f"https://huggingface.co/{repository} at revision {source.revision}"
    return source.url or "a local checkpoint"


def model_card(manifest: Manifest, checked_in: Callable[[str], str]) -> str:
    """`checked_in` gives, for a file's name, the runtime that it was checked in."""
    source = manifest.source
    lines = [
        f"# {manifest.model}",
        "",
        f"Exported by voxport {manifest.tools['voxport']}. {plain(source.note)}".rstrip(),
        "",
        f"- Author of the weights: {plain(source.credit.author)}",
        f"- Licence of the weights: {plain(source.credit.licence)}",
        f"- Source: {plain(_origin(source))}",
        f"- Source sha256: `{source.sha256}`",
        "",
        "Each file was compared with its reference on real speech. A flip is a frame decision",
        "that differs from the reference's; it is clear when the reference was not near a tie.",
        "",
    ]
    rows = []
    for name, record in manifest.files.items():
        parity = record.parity[0]
        names = ", ".join([name, *record.companions])
        size = record.size + sum(companion.size for companion in record.companions.values())
        facts = plain(names), f"{size:,}", checked_in(name), f"{parity.frames:,}"
        rows.append((*facts, *parity.cells()))
    columns, body = without_blank_columns(
        ("File", "Bytes", "Run in", "Frames", *map(str.capitalize, PARITY_COLUMNS)), rows
    )
    head, *filled = (f"| {' | '.join(row)} |" for row in [columns, *body])
    lines += [head, "|---" * len(columns) + "|", *filled]
    return "\n".join([*lines, "", _LAST_LINE, ""])


def licence_text(source: Source) -> str:
    credit = source.credit
    if credit.licence == "MIT" and credit.copyright:
        template = Path(__file__).with_name("mit.txt").read_text("utf-8")
        return template.format(copyright=credit.copyright)
    if credit.licence == UNKNOWN:
        return (
            f"The licence of these weights is unknown. They come from {_origin(source)}.\n"
            "Ask their author before you share them.\n"
        )
    return (
        f"These weights are by {credit.author}, and their licence is {credit.licence}.\n"
        f"They come from {_origin(source)}.\n"
    )


def merge_card(existing: bytes, generated: str) -> bytes:
    """Replace only the generated part, so that the user's text before and after it stays."""
    return _GENERATED_CARD.sub(lambda _: generated.encode(), existing, 1) or generated.encode()


def merge_licence(existing: bytes, old: Manifest, new: Manifest) -> bytes:
    """Replace only the text that was generated for `old`."""
    old_text, new_text = (licence_text(each.source).encode() for each in (old, new))
    return existing.replace(old_text, new_text, 1) or new_text
