"""A model's story: the general findings, and then what its task adds. All is computed from it."""

from collections.abc import Callable

from toy.analysis.inputs import analysis
from toy.analysis.paths import paths
from toy.analysis.sizing import sized
from toy.model.transformer import Transformer
from toy.program.search import STAGES
from toy.progress import bar
from toy.studies.general import circuit, failures, geometry, heads, opening, outline, program
from toy.studies.story import Setting, Story, first_rows
from toy.tasks import TASKS
from toy.tasks.task import Task
lazy from toy.studies import addition_story, filter_story, first_unique_story, motif_story

type Section = Callable[[Setting, Story], None]


@analysis
def findings(
    model: Transformer,
    task: Task | None = None,
    *,
    input: str | None = None,
    slice: str | None = None,
    examples: int | None = None,
    seed: int = 0,
) -> Story:
    """What the model does and how: its program, heads, circuit and failures."""
    examples = sized(examples, 500, model, task, runs=64)
    setting, story = Setting(model, task, input, examples, seed, slice), Story()
    opening.tell(setting, story)
    if task is None:
        heads.tell(setting, story)
        main_paths(setting, story)
    elif not setting.has_learned:
        heads.tell(setting, story)
    else:
        explain(setting, story)
    return story


def explain(setting: Setting, story: Story) -> None:
    """The program takes longest, so all that can do without it is worked out meanwhile."""
    ending = Story()
    meanwhile: list[tuple[Section, Story]] = [
        (outline.tell, story),
        (geometry.tell, story),
        (circuit.find, story),
        (heads.measure, story),
        (failures.tell, ending),
        (about_this_task, ending),
    ]
    with (
        bar("Findings", STAGES + len(meanwhile)) as progress,
        program.searching(setting, story, progress.update),
    ):
        for tell, part in meanwhile:
            tell(setting, part)
            progress.update()
    heads.tell(setting, story)
    circuit.tell(setting, story)
    story.extend(ending)


def about_this_task(setting: Setting, story: Story) -> None:
    if setting.slice or not setting.model.config.n_layers:
        return
    kind = type(setting.task)  # a user's task may share a name with these, or change their rules
    if kind is TASKS["motif"]:
        motif_story.tell(setting, story)
    elif kind is TASKS["first-unique"]:
        first_unique_story.tell(setting, story)
    elif kind is TASKS["addition"]:
        addition_story.tell(setting, story)
    elif kind is TASKS["filter"]:
        filter_story.tell(setting, story)
    elif kind is TASKS["statements"]:
        filter_story.tell_statements(setting, story)


def main_paths(setting: Setting, story: Story) -> None:
    routes = paths(setting.model, input=setting.input, **setting.size)
    story.add(
        "Which paths carry the answer", *first_rows(routes.describe(), 8), paths=routes.effects
    )
