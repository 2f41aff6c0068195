"""``nbsupport init``: the notebooks, presets and manual, for those who installed the package."""

from pathlib import Path

from nbsupport.plumbing.errors import some
from nbsupport.plumbing.files import atomic

_PACKAGE = Path(__file__).parents[1]
_PATTERNS = ("notebooks/[!.]*.ipynb", "params/*/[!.]*.yaml", "docs/[!.]*.md", "docs/pictures/[!.]*")


def init_project(folder: Path) -> None:
    """Never overwrites a file."""
    source = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parent  # a wheel, or a checkout
    folder, kept = folder.expanduser(), []
    for path in sorted(path for pattern in _PATTERNS for path in source.glob(pattern)):
        if not (target := folder / path.relative_to(source)).exists():
            with atomic(target) as temporary:
                temporary.write_bytes(path.read_bytes())
        elif not target.is_file() or target.read_bytes() != path.read_bytes():
            kept.append(str(target))
    if kept:
        print(f"These differ from this release's, and are left as they are: {some(kept)}")
    print(f"{folder.absolute()} has notebooks/, params/ and docs/. There, try: nbsupport demo, or jupyter lab")
