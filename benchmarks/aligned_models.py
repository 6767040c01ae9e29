"""Align each model of transformers and a sample of timm's, and see that it stays the same model.

    python benchmarks/aligned_models.py [NAME ...]

A transformers model is its default config, shrunk to odd sizes. Those that do not build or run
that way are counted and passed over. Outputs, gradients and checkpoints are compared on the CPU.
"""

import collections
import copy
import functools
import re
import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import timm
import torch
import transformers
from transformers.models.auto import modeling_auto

import pytest_padmm
from tests.forced_padding import forced_padding

SIZES = {
    r"vocab_size": 131,
    r"hidden_size|d_model|n_embd|emb_dim|embedding_size|word_embed_proj_dim": 36,
    r"(\w+_)?intermediate_size|\w*ffn_dim|d_ff|n_inner|ffn_hidden_size|d_inner": 45,
    r"num_hidden_layers|n_layers?|num_layers|num_decoder_layers|(en|de)coder_layers": 2,
    r"num_attention_heads|num_key_value_heads|n_heads?|num_heads|\w+coder_attention_heads": 2,
    r"head_dim|d_kv|d_head": 18,
    r"rotary_dim": 4,
    r"num_experts|num_local_experts|n_routed_experts": 5,
    r"num_experts_per_tok": 2,
    r"(pad|bos|eos|decoder_start)_token_id": 1,
    r"n_group|topk_group": 1,
}
TASKS = ("CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM")
TIMM = (
    *("eva02_tiny_patch14_224", "vit_tiny_patch16_224", "beit_base_patch16_224", "cait_xxs24_224"),
    *("swin_tiny_patch4_window7_224", "swinv2_cr_tiny_224", "mixer_s32_224", "gmlp_ti16_224"),
    *("resmlp_12_224", "convnext_atto", "levit_128s", "xcit_nano_12_p16_224", "coat_lite_tiny"),
    *("deit_tiny_distilled_patch16_224", "pit_ti_224", "pvt_v2_b0", "efficientformer_l1"),
    *("tiny_vit_5m_224", "hiera_tiny_224", "convit_tiny", "edgenext_xx_small", "mambaout_femto"),
)
MOST_PARAMETERS = 30e6


def language_model(name):
    kind = getattr(transformers, name)
    settings = {
        key: size
        for key, value in kind.config_class().to_dict().items()
        for pattern, size in SIZES.items()
        if re.fullmatch(pattern, key) and isinstance(value, int | None)
    }
    config = kind.config_class(**settings)
    with torch.device("meta"):
        if kind(config).num_parameters() > MOST_PARAMETERS:
            raise ValueError("too large")
    ids = torch.randint(3, 131, (2, 8))
    return kind(config).eval(), lambda model: model(input_ids=ids, labels=ids).logits


def image_model(name):
    model = timm.create_model(name, num_classes=37).eval()
    images = torch.randn(1, *model.default_cfg["input_size"])
    return model, lambda model: model(images)


def results(model, call):
    torch.manual_seed(0)
    output = call(model)
    output.square().mean().backward()
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return {"output": output, **{name: g for name, g in gradients.items() if g is not None}}


def outcome(make):
    try:
        torch.manual_seed(0)
        model, call = make()
        plain = copy.deepcopy(model)
        expected = results(plain, call)
        assert all(each.isfinite().all() for each in expected.values())
    except Exception:
        return "does not run", ""
    try:
        alignment = pytest_padmm.align(model)
        with forced_padding():
            found = results(model, call)
        assert found.keys() == expected.keys()
        largest = max(each.abs().max().item() for each in expected.values() if each.numel())
        for name, value in expected.items():
            # A gradient that is zero by symmetry, as a key bias's is, holds only rounding errors.
            scale = max(value.abs().max().item() if value.numel() else 0, 1e-3 * largest)
            torch.testing.assert_close(found[name], value, rtol=0, atol=1e-4 * scale)
        torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    except Exception as error:
        return "DIFFERS", f"{type(error).__name__}: {error}"
    reasons = "; ".join(sorted(set(alignment.left.values())))
    counts = f"{len(alignment.changed)} changed, {len(alignment.left)} left"
    return "same" if alignment.changed else "nothing changed", f"{counts}. {reasons}"


def main(chosen):
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", pytest_padmm.AlignWarning)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    tables = (getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in TASKS)
    names = sorted({name for table in tables for name in table.values()})
    makers = {name: functools.partial(language_model, name) for name in names}
    makers |= {name: functools.partial(image_model, name) for name in TIMM}
    tally = collections.Counter()
    for name in chosen or makers:
        verdict, details = outcome(makers[name])
        tally[verdict] += 1
        print(f"{name}: {verdict}. {details}", flush=True)
    print(dict(tally))
    return int(bool(tally["DIFFERS"] or not tally["same"]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
