"""Lists the files and folders that a user means, without hidden ones or loops of links."""

import os
import warnings
from collections import defaultdict, deque
from pathlib import Path

from nbsupport.photos.names import printable
from nbsupport.photos.reader import is_photo
from nbsupport.plumbing.errors import some


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")  # the last holds a NAS's thumbnails


def _leads_to_a_parent(path: Path) -> bool:
    """Returns whether this is a link to a folder that holds it, by the way that it was reached or in fact."""
    if not path.is_symlink():
        return False
    target = path.resolve()
    parents = Path(os.path.abspath(path)).parents
    return any(parent.resolve().is_relative_to(target) for parent in parents)


def _is_linked_both_ways(link: Path, top: Path) -> bool:
    """Returns whether a link in a class leads out of ``top`` to a folder that links back, as between splits."""
    is_in_a_class = len(link.relative_to(top).parts) >= 2
    if not link.is_symlink() or not is_in_a_class or link.resolve().is_relative_to(top.resolve()):
        return False
    _, names, _ = next(os.walk(link), (link, [], []))
    return any((link / name).resolve() == link.parent.resolve() for name in names)


def subfolders(root: Path) -> list[str]:
    """Returns the names of the visible folders in ``root``, sorted. A link to a parent folder is none of them."""
    _, names, _ = next(os.walk(root), (root, [], []))
    return sorted(name for name in names if _visible(name) and not _leads_to_a_parent(root / name))


def files_under(folder: Path) -> list[str]:
    """Returns the sorted paths, from ``folder``, of the visible files at any depth.

    Links to folders are followed, but no folder is entered twice: it counts under the path with the fewest links.
    """
    files: list[str] = []
    entered: set[Path] = set()
    passed_over: list[str] = []
    starts = deque([folder])
    while starts:
        for parent, children, names in os.walk(starts.popleft()):
            here = Path(parent)
            prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
            is_loop = here != folder and (_leads_to_a_parent(here) or _is_linked_both_ways(here, folder))
            if is_loop or here.resolve() in entered:
                passed_over.append(printable(prefix))
                children.clear()
                continue
            entered.add(here.resolve())
            children[:] = sorted(filter(_visible, children))
            starts.extend(here / child for child in children if (here / child).is_symlink())
            files.extend(prefix + name for name in names if _visible(name))
    if passed_over:
        warnings.warn(
            f"Links in {printable(folder)} lead in a circle, or to a folder that is read already, and are not "
            f"followed: {some(passed_over)}.",
            stacklevel=2,
        )
    return sorted(files)


def photos_by_class(root: Path) -> dict[str, list[str]]:
    """Returns the keys under each class folder of ``root``, at any depth. A folder without photos is no class."""
    keys_of_class = defaultdict(list)
    for key in files_under(root):
        name, _, below = key.partition("/")
        if is_photo(below):
            keys_of_class[name].append(key)
    return dict(sorted(keys_of_class.items()))
