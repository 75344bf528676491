"""One HTML file that holds a model, runs it, and tells its story."""

from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from string import Template

from toy.analysis.circuit import Circuit, discover
from toy.analysis.data import Data
from toy.errors import ToyError
from toy.files import write_atomically
from toy.intervene.graph import EdgeGraph
from toy.model.config import PAD
from toy.model.transformer import Transformer
from toy.result import HIDDEN, Block, Figure, Heading, Result, Table, plain
from toy.show.notebook import script_json
from toy.show.report import live
from toy.show.report.article import Article, heading, provenance
from toy.show.style import PALETTE
from toy.studies.findings import findings
from toy.tasks.task import Task
from toy.training.checkpoint import PathLike

MAX_WEIGHTS = 1_000_000
MAX_HEADS = 64
MAX_TOKENS = 256  # of one input
MAX_EDGES = 1000  # of a graph that is searched for a circuit
PAGE_BYTES = 1_950_000  # snapshots are thinned to stay under this
SCRIPTS = ("model", "text", "dom", "charts", "circuit", "strip", "lab", "transplant", "main")


@dataclass(repr=False)
class Report(Result):
    html: str = field(metadata=HIDDEN)
    bytes: int
    samples: int
    steps: list[int]  # of training, that the slider offers
    path: str | None = None  # where it was last saved

    def save(self, path: PathLike) -> None:
        write_atomically(Path(path).expanduser(), self.html)
        self.path = str(path)

    def describe(self) -> list[Block]:
        snapshots = f" and {len(self.steps)} steps of training" * bool(self.steps)
        page = f"A page of {self.bytes / 1e6:.2f} MB, with {self.samples} samples{snapshots}."
        if self.path is None:
            return [page, 'To write it, add --out report.html, or call .save("report.html").']
        return [f"{page} Open {self.path} in a browser; it needs no network."]

    def _repr_html_(self) -> str:
        style = "width:100%;height:800px;border:1px solid #ddd"
        return f'<iframe title="Report" style="{style}" srcdoc="{escape(self.html)}"></iframe>'


def report(
    model: Transformer,
    task: Task | None = None,
    *,
    input: str | None = None,
    examples: int = 256,
    seed: int = 0,
) -> Report:
    """A page in which the model runs. It opens on `input`; `examples` are behind its findings."""
    data, config = Data(model, task, examples, seed), model.config
    with_input = replace(data, input=input)
    require_small(model, max(data.length, with_input.length))
    samples, article = live.samples(data), Article()

    story = findings(model, task, input=input, examples=examples, seed=seed).describe()
    headings = [index for index, block in enumerate(story) if isinstance(block, Heading)]
    opening = [*headings, len(story)][1]
    circuit, circuit_html = circuit_section(data, article)
    transplant = live.transplant(data)
    if task and transplant and input is None:  # open on a prompt that is easy to read
        with_input = replace(data, input=task.decode(transplant["pairs"][0]["destination"]))
    parts = {
        **heading(model, task),
        "opening": article.write(story[:opening]),
        "transplant": asset("transplant.html") if transplant else "",
        "circuit": circuit_html,
        "findings": article.write(story[opening:]),
        "recipe": provenance(model, task),
        "style": asset("page.css"),
        "script": "\n".join(asset(f"{name}.js") for name in SCRIPTS),
    }
    facts = {
        "config": config,
        "pad": config.vocab.index(PAD) if PAD in config.vocab else None,
        "limit": min(config.n_ctx, MAX_TOKENS),
        "habits": live.habits(data),
        "samples": samples,
        "opening": samples[0] if with_input.input is None else live.typed(with_input),
        "heads": live.head_facts(data),
        "circuit": live.circuit_facts(circuit),
        "transplant": transplant,
        "figures": article.figures,
        "palette": PALETTE,
    }

    def page(stages: list[dict[str, object]]) -> str:
        content = script_json(plain({**facts, "stages": stages}))
        return Template(asset("page.html")).substitute(parts, data=content)

    final = live.stage(model, model.about.get("step"))
    earlier = live.earlier_stages(model, PAGE_BYTES - len(page([final]).encode()))
    html = page([*earlier, final])
    steps = [stage["step"] for stage in (*earlier, final)] if earlier else []
    return Report(html, len(html.encode()), len(samples), steps)


def asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def require_small(model: Transformer, length: int) -> None:
    for what, size, limit in (
        ("weights", model.config.n_parameters, MAX_WEIGHTS),
        ("heads", len(model.config.heads), MAX_HEADS),
        ("tokens in an input", length, MAX_TOKENS),
    ):
        if size > limit:
            raise ToyError(
                f"This model is too large for a page: it has {size:,} {what}, and the limit is "
                f"{limit:,}. Use the other analyses, which save figures with --out."
            )


def circuit_section(data: Data, article: Article) -> tuple[Circuit | None, str]:
    title: list[Block] = [Heading("The circuit")]
    if data.task is None:
        return None, article.write([*title, "Finding a circuit needs a task. Name it with --task."])
    if (edges := len(EdgeGraph(data.model.config))) > MAX_EDGES:
        advice = f"A search among {edges:,} edges is slow. The analysis “circuit” runs it."
        return None, article.write([*title, advice])
    circuit = discover(data.model, data.task, examples=data.examples, seed=data.seed)
    verdict, *details = circuit.describe()
    if not circuit.edges:
        return circuit, article.write([*title, verdict])
    # The live graph stands in for the table of edges and the picture of them.
    scores = next(block for block in details if isinstance(block, Table))
    curve = [block for block in details if isinstance(block, Figure)][-1]
    meaning = (
        "Faithfulness is the share of the model’s behaviour, by KL divergence, that is kept when "
        f"every other edge carries another input’s value. {circuit.note}"
    )
    above, below = article.write([*title, verdict]), article.write([scores, meaning, curve])
    return circuit, above + asset("circuit.html") + below
