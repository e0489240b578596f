"""Times example selection beside its peers and prints the table.

    python benchmarks/selection.py DATA [--language fr] [--parts bm25 syntax] [--json FILE]

DATA holds pools/LANGUAGE-en.tsv.gz (sentence pairs) and paper/mt/data/LANGUAGE/test.LANGUAGE
(FLORES devtest). Needs the `large` and `syntax` extras, bm25s, tantivy and a spaCy model.
"""

import argparse
import json
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

# Set before numpy loads, so that every contender computes on one thread.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"

import selection_bm25  # noqa: E402
import selection_edits  # noqa: E402
import selection_syntax  # noqa: E402
from selection_data import Corpus  # noqa: E402

PARTS = {
    "bm25": selection_bm25.against_peers,
    "edits": selection_edits.edits,
    "scale": selection_bm25.at_scale,
    "syntax": selection_syntax.against_numpy,
}
PACKAGES = ("ensprompt-chains", "numpy", "numba", "bm25s", "tantivy", "spacy")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--language", default="de", choices=["de", "fr", "ru"])
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--rows", type=int, default=1_800_000)
    parser.add_argument("--parsed-rows", type=int, default=40_000)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    corpus = Corpus(options.data, options.language, options.rows, options.parsed_rows)

    rows = []
    print("| Measure | Ours | Compared with | Ratio |\n|---|---:|---|---:|")
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            for row in PARTS[part](corpus, Path(folder)):
                print(row, flush=True)
                rows.append(row._asdict() | {"ratio": row.ratio})
    if options.json:
        report = {
            "language": options.language,
            "machine": f"{platform.platform()}, {os.cpu_count()} cores",
            "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
            "rows": rows,
        }
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
