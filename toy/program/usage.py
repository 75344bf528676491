"""Which parts of a program its answers depend on."""

from collections import defaultdict

import torch
from jaxtyping import Float
from torch import Tensor

from toy.program.cells import Use
from toy.program.interpreter import Numbers, ProgramRun, Values, attention_mask, execute
from toy.program.language import Place, Program
from toy.program.trials import SwapTrials
from toy.program.variables import LOGITS

type Matters = dict[str, Float[Tensor, "batch pos"]]  # by line


@torch.enable_grad()
def relevance(program: Program, trials: SwapTrials) -> tuple[ProgramRun, Matters]:
    """A run, and for each line how much the answers depend on its output at each position.

    Where no answer is due, the run holds zeros for the last layer and the logits.
    """
    numbers = Numbers.of(program)
    for tensor in (numbers.bias, *numbers.tables):
        tensor.requires_grad_()
    run = execute(program, numbers, trials.tokens, {}, trials.queries)
    made = [name for name in program.variables if run.variables[name].requires_grad]
    outputs = [*(run.variables[name] for name in made), run.logits]
    gradients = torch.autograd.grad(trials.answer_logit(run.logits), outputs, allow_unused=True)

    effect: dict[str, Tensor] = defaultdict(lambda: torch.zeros(trials.tokens.shape))
    for line, gradient in zip([*map(program.line_of, made), LOGITS], gradients, strict=True):
        if gradient is not None:
            centred = gradient - gradient.mean(-1, keepdim=True)
            size = centred.square().mean(-1, keepdim=True).sqrt()
            effect[line] += widened(size, trials)[..., 0] * trials.present
    # A few positions have far the largest gradients. The root keeps them from deciding alone.
    for line, size in effect.items():
        effect[line] = (size / size.mean().clamp(min=1e-20)).sqrt()
    attention, variables = (
        {name: widened(values, trials) for name, values in by_name.items()}
        for by_name in (run.attention, run.variables)
    )
    return ProgramRun(widened(run.logits, trials), attention, variables, {}), effect


def widened(values: Values, trials: SwapTrials) -> Values:
    """What was computed only at the positions `trials.at`, put back among all positions."""
    rows, length = trials.tokens.shape
    if values.shape[1] == length:
        return values.detach()
    result = values.new_zeros(rows, length, values.shape[2])
    result[torch.arange(rows)[:, None], trials.at] = values.detach()
    return result


class Usage:
    """How much each cell of a program's tables is used on `trials`."""

    def __init__(self, program: Program, trials: SwapTrials) -> None:
        self.run, self.matters = relevance(program, trials)
        self.tokens = trials.tokens
        self.even = attention_mask(program, trials.tokens).softmax(-1)

    def of(self, place: Place) -> Use:
        head, query, key = place
        asked = (self.matters[head] > 0).nonzero(as_tuple=True)  # often only the last position

        def at_queries(values: Values) -> Float[Tensor, "query value"]:
            return values.expand(*self.tokens.shape, -1)[asked]

        queries = self.matters[head][asked][:, None]
        if query is not None:
            queries = queries * at_queries(self.run.variables[query])
        if key is None:
            attended = at_queries(self.run.logits).softmax(-1)
            seen = torch.full_like(attended, 1 / attended.shape[-1])
        else:
            attended, seen = (
                at_queries(pattern @ self.run.variables[key])
                for pattern in (self.run.attention[head], self.even)
            )
        return Use(*((queries.T @ keys).double().numpy() for keys in (attended, seen)))
