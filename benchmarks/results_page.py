"""Rewrites the tables of docs/results.md from the run records in benchmarks/records.

python benchmarks/results_page.py
"""

import re
from pathlib import Path

from nbsupport.measure import result_tables
from nbsupport.show import as_markdown

ROOT = Path(__file__).resolve().parents[1]


def with_tables(page: str) -> str:
    """Returns the page, with each table between its two marks written anew."""
    tables = {table.name: table for table in result_tables(ROOT / "benchmarks" / "records")}

    def fill(marks: re.Match[str]) -> str:
        name = marks[1]
        _title, _, body = as_markdown([tables[f"ours-{name}"]]).partition("\n\n")
        return f"<!-- table {name} -->\n\n{body}\n<!-- end -->"

    return re.sub(r"<!-- table (\S+) -->.*?<!-- end -->", fill, page, flags=re.S)


if __name__ == "__main__":
    path = ROOT / "docs" / "results.md"
    path.write_text(with_tables(path.read_text()))
