"""A slow transformer, written head by head from the checkpoint's tensors, to test against."""

import torch

from toy.training.weights import to_tensors


def forward(model, tokens, read=None, hook=None):
    """Returns the logits and each source's output.

    `read(source, target, output)` is what travels along an edge, and `hook(site, value)` may
    change any activation.
    """
    w, config = to_tensors(model), model.config
    read = read or (lambda source, target, output: output)
    hook = hook or (lambda site, value: value)
    length = tokens.shape[1]

    def norm(x, name):
        if f"{name}.w" not in w:
            return x
        x = x - x.mean(-1, keepdim=True)
        return x / (x.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * w[f"{name}.w"] + w[f"{name}.b"]

    outputs = {"embed": w["embed.W_E"][tokens] + w["pos_embed.W_pos"][:length]}
    constant = 0
    for layer in range(config.n_layers):
        earlier, a = dict(outputs), f"blocks.{layer}.attn"
        for h in range(config.n_heads):
            head, parts = f"{layer}.{h}", []
            for kind in "qkv":
                x = constant + sum(read(s, f"{head}.{kind}", out) for s, out in earlier.items())
                x = norm(x, f"blocks.{layer}.ln1") @ w[f"{a}.W_{kind.upper()}"][h]
                parts.append(hook(f"{head}.{kind}", x + w[f"{a}.b_{kind.upper()}"][h]))
            q, k, v = parts
            scores = q @ k.transpose(1, 2) / config.d_head**0.5
            scores = scores.masked_fill(torch.ones(length, length).triu(1).bool(), -torch.inf)
            pattern = hook(f"{head}.pattern", scores.softmax(-1))
            outputs[head] = hook(f"{head}.out", pattern @ v @ w[f"{a}.W_O"][h])
        constant = constant + w[f"{a}.b_O"]
    x = constant + sum(read(source, "logits", out) for source, out in outputs.items())
    return norm(x, "ln_final") @ w["unembed.W_U"] + w["unembed.b_U"], outputs


def activations(model, tokens):
    seen = {}
    forward(model, tokens, hook=seen.setdefault)
    return seen


def with_cut_edges(model, tokens, other, cut):
    donor = forward(model, other)[1]
    return forward(model, tokens, lambda s, t, out: donor[s] if (s, t) in cut else out)[0]


def margin(logits, clean, other):
    """The mean over scored positions of the clean answer's logit less the other answer's."""
    gaps = [
        logits[row, pos, clean.targets[row, pos]] - logits[row, pos, other.targets[row, pos]]
        for row, pos in clean.scored.nonzero()
    ]
    return float(torch.stack(gaps).mean())
