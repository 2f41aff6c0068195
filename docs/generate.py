"""Writes the parts of the manual that come from runs.

python docs/generate.py results                 the tables of results.md, from benchmarks/records
python docs/generate.py gallery outputs/demo    gallery.md and its pictures, from an executed demo
"""

import base64
import io
import re
import sys
from pathlib import Path

import nbformat
from PIL import Image

from nbsupport.measure import result_tables
from nbsupport.show import as_markdown

DOCS = Path(__file__).parent
# For each notebook, the cells whose pictures are shown, by a word of their code.
SHOWN = {
    "00_tour": ["view(originals=1)"],
    "01_segmentation": ["sample_photos(out)"],
    "02_recombination_ablations": ["study_sheet("],
    "03_imagenet_training": ["sample_sheet(", "curves.finish("],
    "04_downstream": ["curves.finish("],
    "05_llb": ["curves.finish("],
    "06_tsne_and_centroids": ["centroid_maps(", "patch_panels("],
    "07_bias_studies": ["background_arrows(", "attribution_overlays("],
    "08_latent_object_maps": ["object_maps(index"],
    "09_report": [],
}


def results() -> str:
    """The page, with each table between its two marks written anew."""
    tables = {table.name: table for table in result_tables(DOCS.parent / "benchmarks" / "records")}

    def fill(found: re.Match[str]) -> str:
        body = as_markdown([tables[f"ours-{found[1]}"]]).partition("\n\n")[2]
        return f"<!-- table {found[1]} -->\n\n{body}\n<!-- end -->"

    return re.sub(r"<!-- table (\S+) -->.*?<!-- end -->", fill, (DOCS / "results.md").read_text(), flags=re.S)


def gallery(demo: Path) -> str:
    page = [
        "# What each notebook produces",
        "A few pictures and the closing lines of each, from `make demo`. The shapes are synthetic, and their figures "
        "show only that the code works; [results](results.md) has those on real photos. The real photos here come with "
        "scikit-image (CC0 or public domain: NASA, SpaceX, Stefan van der Walt, Rachel Michetti).",
    ]
    for name, words in SHOWN.items():
        cells = nbformat.read(demo / "notebooks" / f"{name}.ipynb", 4).cells
        page.append(f"## [{name}](../notebooks/{name}.ipynb): {cells[0].source.splitlines()[0].lstrip('# ')}")
        for number, word in enumerate(words):
            outputs = (output for cell in cells if word in cell.source for output in cell.get("outputs", []))
            png = [output.data["image/png"] for output in outputs if "image/png" in output.get("data", {})][-1]
            picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
            picture.thumbnail((900, 900))
            picture.save(DOCS / "pictures" / f"{name}-{number}.jpg", quality=80)
            page.append(f"![From {name}](pictures/{name}-{number}.jpg)")
        closing = (output for cell in cells if "result" in cell.metadata.get("tags", []) for output in cell.outputs)
        page.append("```text\n" + "".join(output.get("text", "") for output in closing) + "```")
    return "\n\n".join(page).replace(str(demo), "outputs/demo") + "\n"


if __name__ == "__main__":
    page = results() if sys.argv[1] == "results" else gallery(Path(sys.argv[2]))
    (DOCS / f"{sys.argv[1]}.md").write_text(page)
