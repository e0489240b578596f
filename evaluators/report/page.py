"""The report: one HTML file that needs no other file and no network."""

from functools import cache
from itertools import chain
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ensprompt_chains import InputError
from ensprompt_chains.paths import write_atomically
from evaluators.report import display
from evaluators.report.charts import charts
from evaluators.report.disagreements import COMPACT_JSON, disagreements
from evaluators.report.figures import save_figures
from evaluators.report.overview import Overview, condition
from evaluators.report.provenance import model_uses, shareable
from evaluators.results import text
from evaluators.results.findings import Findings
from evaluators.results.statistics import ALPHA
from evaluators.store.database import open_store

# Prompts and replies get this much of the page, which keeps it quick to open and fit to mail.
_ITEM_BYTES = 8_000_000


def write_report(findings: Findings) -> Path:
    """Write report.html and figures/ in the run folder, and return the page's path."""
    folder = findings.folder
    if folder is None:
        raise InputError("A report needs a run folder. Pass `out=` to `compare` or `run_study`.")
    findings = shareable(findings)
    tables, study = findings.tables, Overview(findings.tables)
    with open_store(folder, to_run=False) as store:
        cases = [disagreements(store, one, budget=_ITEM_BYTES // len(tables)) for one in tables]
        first_cells = [store.cell(table.results[0].cells[0]) for table in tables]
        uses = model_uses(store, tables)
    # The figures set formats side by side, and a search's winner differs in more than its format.
    has_figures = findings.run.search is None and all(one.format for one in findings.results)
    families = study.families if has_figures else []
    figures = save_figures(chain(*map(charts, families)), folder / "figures")
    page = _environment().get_template("page.html")
    html = page.render(
        findings=findings,
        tables=tables,
        study=study,
        has_figures=has_figures,
        figures=figures,
        cases=cases,
        first_cells=first_cells,
        uses=uses,
    )
    write_atomically(folder / "report.html", [html])
    return folder / "report.html"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("evaluators.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = COMPACT_JSON
    environment.globals.update(
        condition=condition,
        display=display,
        text=text,
        alpha=ALPHA,
        run_folder=Path(),
        zip=zip,
    )
    return environment
