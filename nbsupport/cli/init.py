"""``nbsupport init``: the notebooks, presets and manual, for those who installed the package."""

from pathlib import Path

from nbsupport.plumbing.errors import some
from nbsupport.plumbing.files import atomic

_PACKAGE = Path(__file__).parents[1]
_PATTERNS = ("notebooks/[!.]*.ipynb", "params/*/[!.]*.yaml", "docs/[!.]*.md", "docs/pictures/[!.]*")


def shipped_project() -> Path:
    """Returns the folder that holds this release's notebooks, presets and manual."""
    return _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parent  # a wheel, or a checkout


def init_project(folder: Path) -> None:
    """Copies the files into ``folder``, and overwrites none."""
    source = shipped_project()
    folder = folder.expanduser()
    files: list[Path] = []
    for pattern in _PATTERNS:
        files += source.glob(pattern)
    kept = []
    for path in sorted(files):
        target = folder / path.relative_to(source)
        if not target.exists():
            with atomic(target) as temporary:
                temporary.write_bytes(path.read_bytes())
        elif not target.is_file() or target.read_bytes() != path.read_bytes():
            kept.append(str(target))
    if kept:
        print(f"These differ from this release's, and are left as they are: {some(kept)}")
    print(f"{folder.absolute()} has notebooks/, params/ and docs/. There, try: nbsupport demo, or jupyter lab")
