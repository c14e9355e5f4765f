"""Verdicts in words and tables: for the terminal, and as Markdown."""

from collections.abc import Iterable, Sequence

from msgspec import to_builtins
from msgspec.structs import asdict

from voxport import console
from voxport.metadata.card import plain
from voxport.metadata.parity import percent
from voxport.verify.corpus import NON_SPEECH
from voxport.verify.verdict import Verdict

COLUMNS = (
    "file", "corpus", "result", "frames", "max error", "min cosine", "mean error", "flips",
    "clear flips", "speech lost", "speech gained", "worst",
)  # fmt: skip
_ON_TERMINAL = slice(1, COLUMNS.index("speech lost"))
FINDING_COLUMNS = ("error alone", "node", "operator", "cause")
_FINDINGS_SHOWN = 12


def headline(verdicts: Sequence[Verdict]) -> str:
    failed = [verdict for verdict in verdicts if not verdict.passed]
    word = "Other weights" if all(verdict.has_other_weights for verdict in failed) else "FAIL"
    if len(verdicts) == 1:
        return f"{word if failed else 'Pass'}: {verdicts[0].file.name}"
    return (
        f"{word}: {len(failed)} of {len(verdicts)} files"
        if failed
        else f"Pass: all {len(verdicts)} files"
    )


def problems(verdicts: Sequence[Verdict]) -> list[str]:
    """What a file gets wrong on silence is left to the table, if it gets speech wrong too."""
    return [
        f"{verdict.file} {failure.text}."
        for verdict in verdicts
        for failure in [f for f in verdict.failures if f.corpus != NON_SPEECH] or verdict.failures
    ]


def as_data(verdicts: Sequence[Verdict]) -> dict[str, object]:
    files = [
        {"passed": v.passed, "problems": v.problems, **asdict(v)}
        | {"parity": [{"passed": _passed(v, p.corpus), **to_builtins(p)} for p in v.parity]}
        for v in verdicts
    ]
    return {"passed": all(verdict.passed for verdict in verdicts), "files": files}


def _passed(verdict: Verdict, corpus: str) -> bool:
    return not verdict.has_other_weights and all(f.corpus != corpus for f in verdict.failures)


def rows(verdicts: Sequence[Verdict]) -> list[Sequence[str]]:
    """One for each corpus with its own result, and one for each failure that has no figures."""
    table: list[Sequence[str]] = []
    for verdict in verdicts:
        failed = "other weights" if verdict.has_other_weights else "FAIL"
        for p in verdict.parity:
            result = (
                "pass" if _passed(verdict, p.corpus) else failed
            ) + " (recorded)" * verdict.recorded
            error, cosine, *flips = p.cells()
            speech = (percent(s) * (p.min_cosine is None) for s in (p.speech_lost, p.speech_gained))
            figures = f"{p.frames:,}", error, cosine, f"{p.mean_error:.1e}", *flips, *speech
            table.append(
                (
                    str(verdict.file),
                    p.corpus,
                    result,
                    *figures,
                    f"{p.worst_file}, {p.worst_time:.1f} s",
                )
            )
        others = {f.corpus or f.rule for f in verdict.failures if f.rule != "weights"}
        for name in sorted(others - {p.corpus for p in verdict.parity}):
            table.append((str(verdict.file), name, "FAIL", *[""] * (len(COLUMNS) - 3)))
    return table


def finding_rows(verdict: Verdict) -> list[Sequence[str]]:
    shown = verdict.findings[:_FINDINGS_SHOWN]
    return [(f"{f.damage:.1e}", f.node, f.operator, f.cause) for f in shown]


def remarks(verdict: Verdict) -> list[str]:
    found = [_describe_limits(verdict)] + [
        f"{a.measure} {a.file:.2%} on {a.recordings} labelled, "
        f"{(a.file - a.original) * 100:+.2f} points from the reference's {a.original:.2%}"
        for a in verdict.accuracy
    ]
    for p in (p for p in verdict.parity if p.unstable_windows):
        found.append(
            f"{p.corpus}: the reference itself is unstable in {p.unstable_windows} of the windows"
        )
    if verdict.relative_error is not None:
        found.append(f"off by {verdict.relative_error:.3%} of its outputs' size")
    if verdict.latency_ms is not None:
        found.append(
            f"latency {verdict.latency_ms:.3f} ms a call (median), "
            f"real-time factor {verdict.real_time_factor:.3g}"
        )
    if verdict.compilation:
        found.append(str(verdict.compilation))
    if len(verdict.findings) > _FINDINGS_SHOWN:
        found.append(f"--json has all {len(verdict.findings)} findings")
    return found + verdict.notes


def _describe_limits(verdict: Verdict) -> str:
    counts = [p.positive_decisions for p in verdict.parity if p.positive_decisions is not None]
    positives = f"; the reference makes {sum(counts):,} positive decisions" * bool(counts)
    return f"{verdict.precision} limits{positives}"


def print_verdicts(verdicts: Sequence[Verdict]) -> None:
    table: list[Sequence[str] | str] = []
    for verdict in verdicts:
        table += [str(verdict.file), *(row[_ON_TERMINAL] for row in rows([verdict]))]
        table += [f"  {remark}" for remark in remarks(verdict)]
    console.table(COLUMNS[_ON_TERMINAL], table)
    for verdict in verdicts:
        if verdict.findings:
            console.line("")
            console.paragraph(f"{verdict.file}, explained:")
            console.table(FINDING_COLUMNS, finding_rows(verdict))


def markdown(verdicts: Sequence[Verdict]) -> str:
    def bullets(items: Iterable[str]) -> str:
        return "\n".join(f"- {plain(item)}" for item in items)

    def table(columns: Sequence[str], body: Sequence[Sequence[str]]) -> str:
        lines = [f"| {' | '.join(map(plain, row))} |" for row in [columns, *body]]
        return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]]) if body else ""

    blocks = [f"## {plain(headline(verdicts))}", bullets(problems(verdicts))]
    blocks.append(table(*console.without_blank_columns(COLUMNS, rows(verdicts))))
    blocks.append(bullets(f"{v.file}: {remark}" for v in verdicts for remark in remarks(v)))
    for verdict in (verdict for verdict in verdicts if verdict.findings):
        blocks += [f"### {plain(str(verdict.file))}", table(FINDING_COLUMNS, finding_rows(verdict))]
    return "\n\n".join(filter(None, blocks)) + "\n"
