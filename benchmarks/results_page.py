"""Rewrites the generated tables of docs/results.md from the run records in benchmarks/records.

python benchmarks/results_page.py
"""

import re
from pathlib import Path

import pandas as pd

from nbsupport.measure import result_tables
from nbsupport.measure.comparisons import own_table
from nbsupport.runs import load_experiment

ROOT = Path(__file__).resolve().parents[1]
RECORDS = ROOT / "benchmarks" / "records"
EXPERIMENTS = {
    "imagenette-cnn": "CNN",
    "imagenette-vit": "ViT",
    "vit-causes": "ViT, 200 epochs",
    "more-cnn": "CNN, more",
    "more-vit": "ViT, more",
    "flowers-cnn": "CNN, flowers",
    "flowers-vit": "ViT, flowers",
}
MEASURES = {"accuracy": "Top-1", "accuracy_all": "On any background", "background_gap": "Background gap"}


def comparison(cells: pd.DataFrame, measure: str) -> str:
    """Returns both arms' means and their difference, or nothing if the experiment lacks the measure."""
    if measure not in cells.index:
        return ""
    plain, foraug = cells.loc[(measure, "plain")], cells.loc[(measure, "foraug")]
    text = f"{plain['mean']:.1f} → {foraug['mean']:.1f}: {foraug.difference:+z.1f}"
    if pd.notna(foraug.low):
        text += f" ({foraug.low:+.1f} to {foraug.high:+.1f})"
    return text.replace("-", "−")


def pipeline_rows() -> list[list[str]]:
    """Returns a row for each pipeline, which compares its two arms as the other tables compare plain and ForAug."""
    runs = load_experiment(RECORDS / "pipelines", "cnn-pipelines")
    rows = []
    for pipeline in list(runs)[::2]:
        pair = {"plain": runs[pipeline], "foraug": runs[f"{pipeline} + ForAug"]}
        cells = own_table(pipeline, pair, {}).cells.set_index(["row", "column"]).sort_index()
        rows.append([pipeline, *(comparison(cells, each) for each in MEASURES)])
    return rows


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def generated_tables() -> dict[str, str]:
    """Returns each table as Markdown, by the name in its mark."""
    records = result_tables(RECORDS)
    cells = {table.name.removeprefix("ours-"): table.cells.set_index(["row", "column"]) for table in records}

    arms = []
    for name, title in EXPERIMENTS.items():
        by_measure = cells[name].sort_index()
        arms.append([title, str(by_measure.seeds.max()), *(comparison(by_measure, each) for each in MEASURES)])

    means = cells["cnn-causes"]["mean"]
    causes = [[arm, *(f"{means[arm, each]:.1f}" for each in MEASURES)] for arm in means.index.unique("row")]

    ladder = cells["cnn-ladder"]["mean"].xs("accuracy", level="column")
    return {
        "arms": markdown(["Model", "Seeds", *MEASURES.values()], arms),
        "causes": markdown(["Arm", *MEASURES.values()], causes),
        "ladder": markdown(list(ladder.index), [[f"{mean:.1f}" for mean in ladder]]),
        "pipelines": markdown(["Pipeline", *MEASURES.values()], pipeline_rows()),
    }


def with_tables(page: str) -> str:
    """Returns the page, with each table between its two marks written anew."""
    tables = generated_tables()

    def fill(marks: re.Match[str]) -> str:
        return f"<!-- table {marks[1]} -->\n\n{tables[marks[1]]}\n\n<!-- end -->"

    return re.sub(r"<!-- table (\S+) -->.*?<!-- end -->", fill, page, flags=re.S)


if __name__ == "__main__":
    path = ROOT / "docs" / "results.md"
    path.write_text(with_tables(path.read_text()))
