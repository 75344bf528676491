import pytest
import torch

import toy
from toy.result import Attention, Bars, Figure, Heading, Table
from toy.show.notebook import MAX_CELLS, as_html

TOKENS = ["</script><b>x</b>", "$x$", "<!--<script>"]
PATTERN = torch.tensor([[1, 0, 0], [0.5, 0.5, 0], [0.2, 0.3, 0.5]])
ATTENTION = Attention(TOKENS, {"0.0": PATTERN, "1.0": torch.eye(3)})
# circuitsvis writes its labels on a canvas.
RECORD_LABELS = """const drawn = new Set();
    CanvasRenderingContext2D.prototype.fillText = (text) => drawn.add(text);"""


def test_text_tables_and_captions_are_escaped():
    figure = Figure([Bars("", TOKENS, {"": [1, 2, 3]})], caption='"><b>')
    page = as_html([Heading(TOKENS[0]), TOKENS[0], Table(TOKENS, [TOKENS]), figure])
    assert "<b>" not in page and "<script" not in page
    assert page.count("&lt;/script&gt;") == 4 and "data:image/png" in page


def test_a_result_carries_the_bundle_once_and_only_for_attention(random_model):
    model = random_model()
    assert len(toy.heads(model, examples=4)._repr_html_()) < 200_000
    one, three = len(as_html([ATTENTION])), len(as_html([ATTENTION] * 3))
    assert one > 1_000_000 and three < one + 200_000


def test_attention_of_the_wrong_shape_is_refused():
    with pytest.raises(toy.ToyError, match="2 × 2"):
        as_html([Attention(TOKENS[:2], {"0.0": PATTERN})])


def test_large_attention_stays_a_picture():
    length = int(MAX_CELLS**0.5) + 1
    page = as_html([Attention(["a"] * length, {"0.0": torch.eye(length)})])
    assert "<img" in page and "<script" not in page


def test_circuitsvis_draws_offline_with_tokens_as_text(visit):
    cells = as_html([ATTENTION, "between", ATTENTION]) + as_html([ATTENTION])
    page = visit(f"<!doctype html><meta charset=utf-8><script>{RECORD_LABELS}</script>{cells}")
    page.wait_for_function(
        "(tokens) => tokens.every((t, i) => drawn.has(`${t} (${i})`))", arg=TOKENS
    )
    views = page.locator("[id^=attention-]").all()
    assert len(views) == 3
    for view in views:
        view.locator("canvas").first.wait_for()
        assert "0.0" in view.inner_text() and "1.0" in view.inner_text()
    assert page.locator("b, img").count() == 0


def test_a_report_runs_inside_a_notebook(visit, random_model):
    view = toy.report(random_model(), input="abc", examples=4)._repr_html_()
    frame = visit(f"<!doctype html><meta charset=utf-8>{view}").frame_locator("iframe")
    assert frame.locator(".column .token").all_text_contents() == list("abc")
