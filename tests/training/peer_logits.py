"""Run by test_peers.py in a TransformerLens environment: `python peer_logits.py ACTION FOLDER`.

It does not import toy.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


def open_in_2(config, state, strict):
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    model = HookedTransformer(HookedTransformerConfig(**config, device="cpu"))
    missing, unexpected = model.load_state_dict(state, strict=strict)
    assert not unexpected and all(key.endswith((".mask", ".IGNORE")) for key in missing)
    return model


def open_in_4(config, state, strict):
    from transformer_lens.config import TransformerBridgeConfig
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

    config = TransformerBridgeConfig(**config)
    model = TransformerBridge.boot_native(config)
    model.load_state_dict(convert_tl_checkpoint(state, config))
    return model


def read(folder, opener):
    """Logits of each exported file, and of the checkpoint that it came from."""
    for case in folder.iterdir():
        saved = torch.load(case / "exported.pt", weights_only=True)
        tokens = torch.load(case / "tokens.pt")
        models = [
            opener(saved["config"], saved["state_dict"], True),
            opener(saved["config"], load_file(case / "model.safetensors"), False),
        ]
        torch.save([model(tokens) for model in models], case / "logits.pt")


VARIANTS = {
    "usual": {},
    "outputs": dict(d_vocab_out=5),
    "no-norm": dict(normalization_type=None),
    "weightless-norm": dict(normalization_type="LNPre"),
    "folded": {},
    "unscaled": dict(use_attn_scale=False),
    "rescaled": dict(attn_scale=0.7, scale_attn_by_inverse_layer_idx=True, eps=0.05),
    "double": dict(dtype=torch.float64),
    "mlp": dict(attn_only=False, act_fn="relu"),
    "rotary": dict(positional_embedding_type="rotary"),
    "rms": dict(normalization_type="RMS"),
    "grouped": dict(n_key_value_heads=1),
    "local": dict(use_local_attn=True, attn_types=["global", "local"], window_size=3),
}


def write(folder):
    """State dicts of HookedTransformers with random weights, gains and biases, and logits."""
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    shape = dict(n_layers=2, n_heads=3, d_model=11, d_head=4, n_ctx=9, d_vocab=13, attn_only=True)
    torch.manual_seed(0)
    tokens = torch.randint(13, (5, 9))
    for name, settings in VARIANTS.items():
        model = HookedTransformer(HookedTransformerConfig(**shape | settings, device="cpu"))
        for weight in model.parameters():
            weight.add_(0.4 * torch.randn_like(weight))
        if name == "folded":
            model.process_weights_()
        state = {key: tensor.contiguous().clone() for key, tensor in model.state_dict().items()}
        torch.save(model.state_dict(), folder / f"{name}.pt")
        save_file(state, folder / f"{name}.safetensors", {"format": "pt"})
        torch.save((tokens, model(tokens)), folder / f"{name}.logits")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    action, folder = sys.argv[1], Path(sys.argv[2])
    if action == "write":
        write(folder)
    else:
        read(folder, {"tl2": open_in_2, "tl4": open_in_4}[action])
