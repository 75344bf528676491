"""The peers' side of compare.py: `python peer.py JOB FILE`, in a peer's environment.

FILE holds the model and the examples, and is replaced by the times and results.
"""

import sys
from functools import partial

import torch
import torch.nn.functional as F
from timing import timed


def steps(cases):
    """TransformerLens 4.5: training steps with fused Adam, on batches that are already drawn."""
    from transformer_lens.config import TransformerBridgeConfig
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

    torch.set_flush_denormal(True)
    results = {}
    for name, case in cases.items():
        config = TransformerBridgeConfig(**case["config"])
        model = TransformerBridge.boot_native(config)
        model.load_state_dict(convert_tl_checkpoint(case["state"], config))
        adam = torch.optim.Adam(model.parameters(), fused=True, **case["adam"])

        def step(model=model, adam=adam, batches=iter(case["batches"])):  # noqa: B008
            tokens, targets = next(batches)
            adam.zero_grad()
            loss = F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten(), ignore_index=-1)
            loss.backward()
            adam.step()
            return loss.item()

        results[name] = timed(step, len(case["batches"]) - 5, warmups=5)
    return results


def hooked(case):
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    model = HookedTransformer(HookedTransformerConfig(**case["config"], device="cpu"))
    model.load_state_dict(case["state"])
    return model.requires_grad_(False)


def margin(logits, case):
    both = logits[:, 1:].gather(2, case["answers"])
    return (both[..., 0] - both[..., 1]).mean()


def subsets(case, model):
    def zero(z, hook, heads):
        z[:, :, heads] = 0
        return z

    losses = []
    for heads in case["subsets"]:
        layers = [[int(head[2]) for head in heads if head[0] == str(layer)] for layer in (0, 1)]
        hooks = [
            (f"blocks.{i}.attn.hook_z", partial(zero, heads=own))
            for i, own in enumerate(layers)
            if own
        ]
        logits = model.run_with_hooks(case["sample"], fwd_hooks=hooks)[:, 1:]
        losses.append(F.cross_entropy(logits.flatten(0, 1), case["targets"]))
    return torch.stack(losses)


def positions(case, model):
    from transformer_lens.patching import get_act_patch_attn_head_out_by_pos

    _, donor = model.run_with_cache(
        case["other"], names_filter=lambda name: name.endswith("hook_z")
    )
    after = get_act_patch_attn_head_out_by_pos(
        model, case["clean"], donor, partial(margin, case=case)
    )
    return (margin(model(case["clean"]), case) - after).transpose(1, 2).flatten()


def edges(case, model):
    from auto_circuit.types import AblationType
    from auto_circuit.utils.ablation_activations import src_ablations
    from auto_circuit.utils.graph_utils import patch_mode

    def ours(node):
        names = {"Resid Start": "embed", "Resid End": "logits"}
        return names.get(node.name, node.name[1:].lower())

    donor = src_ablations(model, case["other"], AblationType.RESAMPLE)
    before, effects = margin(model(case["clean"]), case), {}
    for edge in model.edges:
        with patch_mode(model, donor, [edge]):
            effects[ours(edge.src), ours(edge.dest)] = before - margin(model(case["clean"]), case)
    return torch.stack([effects[key] for key in sorted(effects)])


@torch.inference_mode()
def analyses(case):
    """TransformerLens 2.18 and AutoCircuit. Split inputs are switched on only for the edges."""
    from auto_circuit.utils.graph_utils import patchable_model

    model = hooked(case)
    results = {work.__name__: timed(partial(work, case, model), 3) for work in (subsets, positions)}
    model.set_use_attn_result(True)
    model.set_use_split_qkv_input(True)
    graph = patchable_model(model, factorized=True, separate_qkv=True)
    return results | {"edges": timed(partial(edges, case, graph), 3)}


if __name__ == "__main__":
    job, path = sys.argv[1:]
    torch.save({"steps": steps, "analyses": analyses}[job](torch.load(path)), path)
