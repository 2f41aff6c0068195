"""Turns an executed demo into ``outputs/examples``: notebooks that can be read without running them.

    python docs/examples.py outputs/demo

Pictures become small JPEGs. Progress lines, timings, the widgets' state and this machine's paths are left out.
"""

import base64
import io
import re
import sys
from pathlib import Path
from typing import Any

import nbformat
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
LONGEST_SIDE = 900
PROGRESS_LINE = re.compile(r"^.* so far, .* left.*\n", re.MULTILINE)
PLACE_OF_A_WARNING = re.compile(r"^/\S+:\d+: (\w*Warning: .*\n)(?:  .*\n)?", re.MULTILINE)


def small_jpeg(png: str) -> str:
    """Returns the picture as a JPEG of limited size. Both are in base64."""
    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    on_white.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    buffer = io.BytesIO()
    on_white.save(buffer, "JPEG", quality=70, optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def readable_outputs(outputs: list[Any], demo: Path) -> list[Any]:
    kept: list[Any] = []
    for output in outputs:
        if output.output_type != "stream":
            if "image/png" in output.data:
                output.data = {"image/jpeg": small_jpeg(output.data["image/png"])}
                output.metadata = {}
            kept.append(output)
        elif kept and kept[-1].get("name") == output.name:
            kept[-1].text += output.text
        else:
            kept.append(output)

    for output in kept:
        if output.output_type == "stream":
            text = PLACE_OF_A_WARNING.sub(r"\1", PROGRESS_LINE.sub("", output.text))
            output.text = without_paths(text, demo)
    return [output for output in kept if output.get("text") != ""]


def without_paths(text: str, demo: Path) -> str:
    return text.replace(str(demo.resolve()), "outputs/demo").replace(str(demo), "outputs/demo")


def write_example(executed: Path, demo: Path) -> None:
    notebook = nbformat.read(executed, as_version=4)
    notebook.metadata = nbformat.read(ROOT / "notebooks" / executed.name, as_version=4).metadata
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {"tags": cell.metadata.get("tags", [])}
        cell.source = without_paths(cell.source, demo)
        if cell.cell_type == "code":
            cell.outputs = readable_outputs(cell.outputs, demo)
    nbformat.write(notebook, ROOT / "outputs" / "examples" / executed.name)


if __name__ == "__main__":
    demo_folder = Path(sys.argv[1])
    (ROOT / "outputs" / "examples").mkdir(parents=True, exist_ok=True)
    for source in sorted((ROOT / "notebooks").glob("*.ipynb")):
        write_example(next(demo_folder.rglob(f"notebooks/{source.name}")), demo_folder)
