"""A model's story: the findings that its task calls for, all computed from the model."""

from toy.catalog import resolve
from toy.model.transformer import Transformer
from toy.studies.story import Setting, Story, general
from toy.tasks import TASKS
from toy.tasks.task import Task

STORIES = {
    "motif": "studies.motif_story:tell",
    "first-unique": "studies.first_unique_story:tell",
    "addition": "studies.addition_story:tell",
    "filter": "studies.filter_story:tell",
    "statements": "studies.filter_story:tell_statements",
}


def findings(
    model: Transformer,
    task: Task | None = None,
    *,
    input: str | None = None,
    examples: int = 500,
    seed: int = 0,
) -> Story:
    """What the model does and how. Other tasks, and untrained models, get the basics."""
    setting = Setting(model, task, input, examples, seed)
    story = setting.opening()
    built_in = task is not None and TASKS.get(task.name) is type(task) and task.name in STORIES
    own = task is not None and built_in and model.config.n_layers > 0 and setting.has_learned
    (resolve(STORIES[task.name]) if task and own else general)(setting, story)
    return story
