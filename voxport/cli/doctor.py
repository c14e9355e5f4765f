import voxport
from voxport import console
from voxport.cli.shared import Json, print_json


def command(json: Json = False) -> None:
    """Report the versions, the extras, the caches and the RKNN toolkit's environment."""
    from voxport.extras import install_command

    found = voxport.doctor()
    if json:
        print_json(found)
        return
    rows = [("voxport", found.version), ("python", f"{found.python} on {found.system}")]
    for name, part in found.parts.items():
        versions = ", ".join(f"{package} {version}" for package, version in part.versions.items())
        advice = (
            f"{', '.join(part.problems)}. Run: {install_command('' if name == 'base' else name)}"
        )
        rows.append((name, advice if part.problems else f"ready: {versions}"))
    sizes = ", ".join(f"{name} {size / 1e6:,.0f} MB" for name, size in found.cache_bytes.items())
    rows += [
        ("cache", f"{found.cache} ({sizes or 'empty'})"),
        ("weights", found.models_folder or "VOXPORT_MODELS is not set"),
        *(("exported", home) for home in [*map(str, found.exported)] or ["nothing yet"]),
        *found.targets.items(),
    ]
    for label, text in rows:
        console.paragraph(text, f"{label:<10}")
