"""The report: one HTML file that needs no other file and no network."""

import json
import textwrap
from base64 import b64encode
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, islice, zip_longest
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ensprompt_chains import InputError
from ensprompt_chains.errors import counted
from ensprompt_chains.paths import write_atomically
from evaluators.report.cost_figure import cost_figure, costs_to_draw
from evaluators.report.disagreements import COMPACT_JSON, disagreements
from evaluators.report.figures import charts, draw_chart, save_figures
from evaluators.report.label_figures import label_figure
from evaluators.report.overview import Overview, condition
from evaluators.report.sharing import shareable, without_folders
from evaluators.results import text
from evaluators.results.display import mean_grid
from evaluators.results.findings import Findings
from evaluators.results.other_text import field_rows, other_cells, other_headings
from evaluators.results.statistics import ALPHA
from evaluators.results.tables import Comparison, Table
from evaluators.store.database import Store, open_store

# Prompts and replies get this much of the page, which keeps it quick to open and fit to mail.
_ITEM_BYTES = 8_000_000
_MAX_ERRORS = 2000
# Of a kind that each table can have. A study of many tables would take minutes to draw.
_MAX_FIGURES = 6


@dataclass
class ModelUse:
    """A model's settings, and its calls. A prompt that variants or seeds share counts once."""

    #: Each setting's values, which can differ between tasks.
    settings: dict[str, list[str]] = field(default_factory=dict)
    calls: int = 0
    calls_to_fit: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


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
        uses = _model_uses(store, tables)
    # The figures set formats side by side, and a search's winner differs in more than its format.
    has_formats = findings.run.search is None and study.varies_only_prompts
    groups = study.comparable_groups if has_formats else []
    drawn = [chart for group in groups for chart in charts(group, findings.mean_gains)]
    costed_tables = [table for table in tables if costs_to_draw(table)][:_MAX_FIGURES]
    labelled = [table for table in tables if table.winner.name in table.outcomes.labels]
    paths = iter(
        save_figures(
            [
                *((chart.kind, partial(draw_chart, chart)) for chart in drawn),
                *(("cost", partial(cost_figure, table)) for table in costed_tables),
                *(("labels", partial(label_figure, table)) for table in labelled[:_MAX_FIGURES]),
            ],
            folder / "figures",
        )
    )
    page = _environment().get_template("page.html")
    html = page.render(
        findings=findings,
        tables=tables,
        study=study,
        has_formats=has_formats,
        figures={next(paths): chart for chart in drawn},
        cost_figures={next(paths): table for table in costed_tables},
        label_views=[
            (one, next(paths, None), _wrong_inputs(one, len(labelled))) for one in labelled
        ],
        cases=cases,
        first_cells=first_cells,
        uses=uses,
    )
    write_atomically(folder / "report.html", [html])
    return folder / "report.html"


def _wrong_inputs(table: Table, tables: int) -> dict[int, str]:
    """By position, as many of the winner's errors as fit, taken from each label in turn."""
    errors = table.outcomes.labels[table.winner.name].errors.values()
    in_turn = (one[0] for one in chain(*zip_longest(*errors)) if one)
    items = table.outcomes.items
    return {
        i: textwrap.shorten(" | ".join(map(str, items[i].inputs.values())), 400, placeholder="…")
        for i in islice(in_turn, max(_MAX_ERRORS // tables, 10))
    }


def _model_uses(store: Store, tables: Iterable[Table]) -> dict[str, ModelUse]:
    cells: dict[str, list[int]] = defaultdict(list)
    for result in (one for table in tables for one in table.results):
        cells[result.model] += result.cells
    return {model: _use(store, own) for model, own in cells.items()}


def _use(store: Store, cells: Iterable[int]) -> ModelUse:
    use, counted = ModelUse(), set()
    for cell in cells:
        for name, value in store.cell(cell).model.items():
            text = without_folders(json.dumps(value, ensure_ascii=False))
            if text not in use.settings.setdefault(name, []):
                use.settings[name].append(text)
        trials = store.trials(cell)
        if any(one.reply for one in trials):
            use.calls_to_fit += store.cell(cell).row.calls_to_fit
        for trial in trials:
            if trial.called_model and trial.call not in counted:
                counted.add(trial.call)
                use.input_tokens += trial.input_tokens or 0
                use.output_tokens += trial.output_tokens or 0
    return replace(use, calls=len(counted))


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
    helpers = (
        condition,
        counted,
        field_rows,
        mean_grid,
        named,
        other_cells,
        other_headings,
        share,
        extent,
        error_bar_positions,
        data_url,
        zip,
    )
    environment.globals.update({helper.__name__: helper for helper in helpers})
    environment.globals.update(text=text, alpha=ALPHA, run_folder=Path())
    return environment


def named(names: Sequence[str], noun: str) -> str:
    """The name, if there is only one; else how many there are."""
    return names[0] if len(names) == 1 else counted(len(names), noun)


def share(count: int, total: int) -> str:
    """A percentage that never rounds a few down to none."""
    if not count:
        return "0"
    return "<0.1%" if count / total < 0.001 else f"{count / total:.1%}"


def extent(values: Collection[float], table: Table) -> str:
    """From the lowest value to the highest."""
    ends = (min(values), max(values)) if values else ()
    return " to ".join(dict.fromkeys(text.figure(end, is_share=table.is_share) for end in ends))


def error_bar_positions(comparison: Comparison, table: Table) -> list[str]:
    """Zero, then the low end, the gain and the high end, on the axis that a table's rows share."""
    ends = [0, *(end for one in table.comparisons for end in (one.low, one.high))]
    start, length = min(ends), max(ends) - min(ends)
    points = (0, comparison.low, comparison.difference, comparison.high)
    return [f"{(point - start) / length if length else 0.5:.1%}" for point in points]


def data_url(svg: Path) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg.read_bytes()).decode()}"
