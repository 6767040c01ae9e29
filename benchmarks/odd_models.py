"""Models of transformers and timm with one odd size, at a public model's widths and few layers.

Each function of `MODELS` takes the odd size, or its twin's. Inference is in bfloat16, and training
under autocast. The functions named as the keys of `MODELS` are what `padmm audit` is given.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import timm
import torch
from transformers import (
    BartForConditionalGeneration,
    BertForMaskedLM,
    GPT2LMHeadModel,
    GraniteForCausalLM,
    LlamaForCausalLM,
    StaticCache,
    WhisperForConditionalGeneration,
    XLMRobertaForMaskedLM,
)
from transformers.models.qwen2_5_vl import configuration_qwen2_5_vl, modeling_qwen2_5_vl

LEAST_VOCABULARY = 30000


def _transformer(kind, **config):
    return kind(kind.config_class(**config))


def _tokens(*size):
    return torch.randint(3, 30000, size)


class Decode(torch.nn.Module):
    """One more token for each sequence, always at the same place in a static cache."""

    def __init__(self, model, batch):
        super().__init__()
        self.model, self.cache = model, StaticCache(config=model.config, max_cache_len=256)
        self.cache.early_initialization(batch, 8, 64, torch.bfloat16, model.device)

    def forward(self, input_ids):
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(128)
        return self.model(input_ids, past_key_values=self.cache).logits.float().log_softmax(-1)


def _granite_decode(size, batch=8):
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_key_value_heads": 8}
    config = {"num_hidden_layers": 2, "tie_word_embeddings": True, **sizes}
    model = _transformer(GraniteForCausalLM, vocab_size=size, **config)
    return Decode(model, batch), {"input_ids": _tokens(batch, 1)}


def _llama_decode(size):
    config = {"hidden_size": 2048, "num_hidden_layers": 2, "num_key_value_heads": 8}
    model = _transformer(LlamaForCausalLM, intermediate_size=size, **config)
    return Decode(model, 8), {"input_ids": _tokens(8, 1)}


def _small_mlp(size):
    layers = [torch.nn.Linear(256, size), torch.nn.GELU(), torch.nn.Linear(size, 10)]
    return torch.nn.Sequential(*layers), {"input": torch.randn(512, 256).bfloat16()}


def _eva02(size):
    config = {"depth": 4, "mlp_ratio": (size + 0.5) / 1024, "num_classes": 1000}
    return timm.create_model("eva02_large_patch14_224", **config), {
        "x": torch.randn(32, 3, 224, 224).bfloat16()
    }


def _qwen_tower(size):
    config = configuration_qwen2_5_vl.Qwen2_5_VLVisionConfig(
        hidden_size=1280, intermediate_size=size
    )
    config._attn_implementation = "sdpa"
    block = modeling_qwen2_5_vl.Qwen2_5_VLVisionBlock(config)
    angles, ends = torch.randn(4096, 80), torch.tensor([0, 4096], device="cpu")
    return block, {
        "hidden_states": torch.randn(4096, 1280).bfloat16(),
        "cu_seqlens": ends,
        "position_embeddings": (angles.cos(), angles.sin()),
    }


def _gpt2(size):
    ids = _tokens(8, 1024)
    model = _transformer(GPT2LMHeadModel, vocab_size=size, n_layer=1, use_cache=False)
    model.loss_type = "ForCausalLM"  # or a warning about it breaks the graph
    return model, {"input_ids": ids, "labels": ids}


def _whisper(size):
    sides = {"layers": 1, "attention_heads": 12, "ffn_dim": 3072}
    config = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sides.items()}
    model = _transformer(
        WhisperForConditionalGeneration, vocab_size=size, d_model=768, use_cache=False, **config
    )
    ids = _tokens(8, 256)
    features = torch.randn(8, 80, 3000)
    return model, {"input_features": features, "decoder_input_ids": ids, "labels": ids}


def _xlm_roberta(size):
    ids = _tokens(8, 128)
    model = _transformer(XLMRobertaForMaskedLM, vocab_size=size, num_hidden_layers=1)
    return model, {"input_ids": ids, "labels": ids}


def _bert(size):
    ids = _tokens(16, 512)
    model = _transformer(BertForMaskedLM, vocab_size=size, num_hidden_layers=1)
    return model, {"input_ids": ids, "labels": ids}


def _bart(size):
    config = {"encoder_layers": 1, "decoder_layers": 1, "use_cache": False}
    model = _transformer(BartForConditionalGeneration, vocab_size=size, **config)
    ids = _tokens(8, 512)
    return model, {"input_ids": ids, "decoder_input_ids": ids, "labels": ids}


def _llama(size, training):
    config = {"hidden_size": 2048, "num_hidden_layers": 2, "use_cache": False}
    model, ids = _transformer(LlamaForCausalLM, intermediate_size=size, **config), _tokens(4, 1024)
    return model, {"input_ids": ids} | ({"labels": ids} if training else {"logits_to_keep": 1})


def _vit(size):
    model = timm.create_model("vit_base_patch16_224", depth=4, num_classes=size)
    return model, {"x": torch.randn(64, 3, 224, 224).bfloat16()}


def _gpt2_without_labels(size, layers):
    model = _transformer(GPT2LMHeadModel, vocab_size=size, n_layer=layers, use_cache=False)
    return model, {"input_ids": _tokens(8, 1024)}


class Autocast(torch.nn.Module):
    """Run a model under autocast, and return its loss or its whole output."""

    def __init__(self, model, loss_only):
        super().__init__()
        self.model, self.loss_only = model, loss_only

    def forward(self, **inputs):
        with torch.autocast("cuda", torch.bfloat16):
            output = self.model(**inputs)
        return output.loss if self.loss_only else output


class OddModel(NamedTuple):
    make: Callable
    size: int
    training: bool = False
    optimizer: bool = False  # whether the step ends with fused AdamW
    loss_only: bool = True  # whether the compiled model returns no logits
    weights: torch.dtype = torch.float32  # in training

    def build(self, device, twin=False):
        """Return the module and its inputs."""
        torch.manual_seed(0)
        with torch.device(device):
            model, inputs = self.make(self.size + twin * (-self.size % 64))
        if self.training:
            return Autocast(model.to(self.weights), self.loss_only).train(), inputs
        return model.bfloat16().eval(), inputs

    def loss(self, output, inputs):
        """Take the model's own loss, or else compute one from its logits in eager code."""
        if self.loss_only:
            return output
        if output.loss is not None:
            return output.loss
        labels = inputs["input_ids"].flatten()
        return torch.nn.functional.cross_entropy(output.logits.flatten(0, 1).float(), labels)


MODELS = {
    "granite_decode": OddModel(_granite_decode, 49155),
    "eva02": OddModel(_eva02, 2730),
    "qwen_tower": OddModel(_qwen_tower, 3420),
    "gpt2": OddModel(_gpt2, 50257, training=True),
    "whisper": OddModel(_whisper, 51865, training=True),
    "xlm_roberta": OddModel(_xlm_roberta, 250002, training=True),
}
# These are only aligned.
OTHERS = {
    "bert": OddModel(_bert, 30522, training=True),
    "bart": OddModel(_bart, 50265, training=True),
    "llama": OddModel(functools.partial(_llama, training=True), 5461, training=True),
    "llama_prefill": OddModel(functools.partial(_llama, training=False), 5461),
    "vit": OddModel(_vit, 21843),
    "gpt2_prefill": OddModel(functools.partial(_gpt2_without_labels, layers=12), 50277),
    "granite_decode_of_one": OddModel(functools.partial(_granite_decode, batch=1), 49155),
    "llama_decode": OddModel(_llama_decode, 5461),
    "small_mlp": OddModel(_small_mlp, 301),
    "gpt2_loop": OddModel(_gpt2, 50257, training=True, optimizer=True),
    "llama_loop": OddModel(
        functools.partial(_llama, training=True), 5461, training=True, optimizer=True
    ),
    "gpt2_in_bfloat16": OddModel(_gpt2, 50257, training=True, weights=torch.bfloat16),
    "gpt2_returning_logits": OddModel(_gpt2, 50257, training=True, loss_only=False),
    "gpt2_with_eager_loss": OddModel(
        functools.partial(_gpt2_without_labels, layers=1), 50257, training=True, loss_only=False
    ),
}


def _for_the_audit(name):
    return MODELS[name].build("cuda" if torch.cuda.is_available() else "meta")


globals().update({name: functools.partial(_for_the_audit, name) for name in MODELS})
