"""Checking files that already exist, ours or anyone's."""

import logging
from pathlib import Path

from voxport.arguments import PathLike, Paths, as_paths
from voxport.build import folder
from voxport.build.audit import Audit, compare_tensors
from voxport.build.references import References
from voxport.converters import target_of
from voxport.converters.passes.explain import unknown_model
from voxport.errors import InputError
from voxport.io.finding import Audio, find_existing
from voxport.storage import atomic_write, require_file, require_replaceable
from voxport.verify import kit, report
from voxport.verify.accuracy import LabelledRecordings
from voxport.verify.page import page
from voxport.verify.report_data import ReportData
from voxport.verify.verdict import Verdict

log = logging.getLogger(__name__)


def verify(
    files: Paths = None,
    *,
    audio: Audio | None = None,
    channel: int | None = None,
    model: str | None = None,
    checkpoint: PathLike | None = None,
    recipe: PathLike | None = None,
    against: PathLike | None = None,
    consumer: str | None = None,
    max_error: float | None = None,
    max_flips: float | None = None,
    max_der_increase: float | None = None,
    explain: bool = False,
    simulate: str | None = None,
    inputs: PathLike | None = None,
    html: PathLike | None = None,
    markdown: PathLike | None = None,
    threads: int = 1,
    npu_core: str = "auto",
    out_dir: PathLike = "build",
) -> list[Verdict]:
    """Compare files, build folders or board kits with their references. A file that fails its gate
    raises nothing: its verdict has not `passed`. Limits on flips and DER are in percent."""
    if consumer and consumer.lower() != "sherpa-onnx":
        raise InputError(f"`consumer` takes sherpa-onnx, not {consumer!r}.")
    if simulate and simulate.lower() != "fp16":
        raise InputError(f"`simulate` takes fp16, not {simulate!r}.")
    if inputs and (audio is not None or not (explain or simulate or against)):
        raise InputError(
            "`inputs` takes the place of `audio`, with `against`, `explain` or `simulate`."
        )
    for target in as_paths(filter(None, (html, markdown))):
        require_replaceable(target, (".html", ".htm", ".md", ""))
    own, references = find_existing(audio, channel), References(checkpoint, model, recipe, against)
    limits = {"max_error": max_error, "max_flips": max_flips, "max_der_increase": max_der_increase}
    for name, limit in ((name, limit) for name, limit in limits.items() if limit is not None):
        top = 1 if name == "max_error" else 100
        if not 0 <= limit <= top or inputs:
            raise InputError(f"`{name}` takes 0 to {top}, and does not go with `inputs`.")
    if not (labelled := LabelledRecordings(own)) and max_der_increase is not None:
        raise InputError(
            "`max_der_increase` needs `audio` with an RTTM file beside each recording."
        )
    audit = Audit(
        own,
        labelled,
        Path(out_dir),
        references,
        threads,
        for_sherpa=bool(consumer),
        explain=explain,
        simulate=bool(simulate),
        illustrate=bool(html),
        max_error=max_error,
        max_flips=max_flips and max_flips / 100,
        max_der_increase=max_der_increase and max_der_increase / 100,
    )
    results: list[tuple[Verdict, ReportData | None]] = []
    for path in _paths(files, Path(out_dir), references, only_fp32=bool(simulate)):
        log.info("Verifying %s", path)
        if path.is_dir() or target_of(path).on_npu or not path.exists():
            results += [(verdict, None) for verdict in audit.unmeasured(path, npu_core)]
        elif inputs and against and not (explain or simulate):
            results.append((compare_tensors(path, Path(against), Path(inputs)), None))
        elif inputs:
            verdict = unknown_model(path, Path(inputs), simulate=bool(simulate))
            results.append((verdict, None))
        else:
            results.append(audit.measured(path))
    verdicts = [verdict for verdict, _ in results]
    if html:
        atomic_write(Path(html).resolve(), page(results).encode())
    if markdown:
        atomic_write(
            Path(markdown).resolve(), report.markdown(verdicts).encode(errors="backslashreplace")
        )
    return verdicts


def _paths(files: Paths, out_dir: Path, references: References, *, only_fp32: bool) -> list[Path]:
    paths = []
    for path in as_paths(files) or [out_dir]:
        if (path / kit.INDEX).exists():
            paths.append(path)
        elif files and not path.is_dir():
            require_file(path, "model")
            paths.append(path)
        else:
            for home, listed in references.folders(path).items():
                records = folder.onnx_files(listed) if only_fp32 else listed.files
                wanted = (n for n, r in records.items() if r.precision == "fp32" or not only_fp32)
                paths += [home / name for name in wanted]
    if not paths:
        raise InputError("nothing to verify: no such files are listed there.")
    return paths
