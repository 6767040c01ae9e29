"""Sixteen architectures from transformers and timm, built from their configs.

Weights are random, and nothing is downloaded. Each has the widths of a public model and one or two
of its layers. `tiny=True` shrinks it until a CPU computes it in float64 in about a second.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Architecture:
    name: str
    needs: str  # the module to import, or to skip for
    make: Callable  # takes `size(real, tiny)`, which picks one of the two

    def build(self, device, tiny=False):
        """Return the model, in training mode, and the keyword arguments of one call."""
        with torch.random.fork_rng(devices=[]), torch.device(device):
            torch.default_generator.manual_seed(0)
            model, kwargs = self.make(lambda real, small: small if tiny else real)
        return model.train(), kwargs

    def step(self, device, training, tiny=False, autocast="cuda"):
        """Build the model, and return `step` of it."""
        model, kwargs = self.build(device, tiny)
        return step(model, kwargs, training, autocast)


def step(model, kwargs, training, autocast="cuda"):
    """Return a function that calls the model, and its keyword arguments.

    In training it gives a scalar loss, and in inference the model's main output, with no gradient.
    `autocast` is the device type on which to use bfloat16, or None for no autocast.
    """
    model.train(training)

    def call(kwargs):
        with torch.autocast(autocast or "cpu", torch.bfloat16, enabled=autocast is not None):
            return model(**kwargs)

    def train(**kwargs):
        output = call(kwargs)
        return output.loss if "labels" in kwargs else _main_output(output).float().square().mean()

    def infer(**kwargs):
        with torch.no_grad():
            return _main_output(call(kwargs))

    if training:
        return train, kwargs
    return infer, {name: value for name, value in kwargs.items() if name != "labels"}


def _main_output(output):
    if isinstance(output, torch.Tensor):
        return output
    return next(output[key] for key in ("logits", "pooler_output") if key in output)


ARCHITECTURES: dict[str, Architecture] = {}


def _architecture(needs):
    def register(make):
        ARCHITECTURES[make.__name__] = Architecture(make.__name__, needs, make)
        return make

    return register


def _transformer(kind, **config):
    import transformers

    cls = getattr(transformers, kind)
    return cls(cls.config_class(**config))


def _tokens(size, vocabulary, batch, length):
    return torch.randint(3, vocabulary, (size(batch, 2), size(length, 16)))


def _decoder(size, kind, vocabulary, width, inner, heads, groups, **config):
    vocabulary = size(vocabulary, 131)
    model = _transformer(
        kind,
        vocab_size=vocabulary,
        hidden_size=size(width, 64),
        intermediate_size=size(inner, 90 if inner % 8 else 96),
        num_attention_heads=size(heads, 4),
        num_key_value_heads=size(groups, 2),
        num_hidden_layers=2,
        use_cache=False,
        **config,
    )
    ids = _tokens(size, vocabulary, 4, 512)
    return model, {"input_ids": ids, "labels": ids}


@_architecture("transformers")
def llama(size):
    """A decoder with grouped heads."""
    return _decoder(size, "LlamaForCausalLM", 32001, 2048, 5632, 32, 4)


@_architecture("transformers")
def qwen3(size):
    """A decoder with grouped heads, normalised queries and a tied head, on a padded batch."""
    config = {"head_dim": size(128, 16), "tie_word_embeddings": True}
    model, kwargs = _decoder(size, "Qwen3ForCausalLM", 151669, 1024, 3072, 16, 8, **config)
    return model, {**kwargs, "attention_mask": torch.ones_like(kwargs["input_ids"])}


@_architecture("transformers")
def gemma3(size):
    """A decoder with a head size of 256, and a sliding window in one layer."""
    config = {
        "head_dim": size(256, 16),
        "sliding_window": size(256, 8),
        "layer_types": ["sliding_attention", "full_attention"],
    }
    return _decoder(size, "Gemma3ForCausalLM", 65539, 1152, 6912, 4, 1, **config)


@_architecture("transformers")
def gpt2(size):
    """A decoder with dropout, biases and untransposed weights."""
    vocabulary = size(50257, 131)
    model = _transformer(
        "GPT2LMHeadModel",
        vocab_size=vocabulary,
        n_embd=size(768, 32),
        n_head=size(12, 2),
        n_layer=2,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    ids = _tokens(size, vocabulary, 8, 512)
    return model, {"input_ids": ids, "labels": ids}


@_architecture("transformers")
def mixtral(size):
    """A mixture of experts."""
    config = {"num_local_experts": size(8, 4), "num_experts_per_tok": 2}
    return _decoder(size, "MixtralForCausalLM", 32003, 1024, 3584, 16, 4, **config)


@_architecture("transformers")
def bert(size):
    """An encoder with dropout, on a padded batch."""
    vocabulary = size(30522, 131)
    model = _transformer(
        "BertForMaskedLM",
        vocab_size=vocabulary,
        hidden_size=size(768, 32),
        intermediate_size=size(3072, 64),
        num_attention_heads=size(12, 2),
        num_hidden_layers=2,
    )
    ids = _tokens(size, vocabulary, 16, 512)
    return model, {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}


@_architecture("transformers")
def xlm_roberta(size):
    """An encoder with a very large tied head that has a bias."""
    vocabulary = size(250002, 131)
    model = _transformer(
        "XLMRobertaForMaskedLM",
        vocab_size=vocabulary,
        hidden_size=size(768, 32),
        intermediate_size=size(3072, 64),
        num_attention_heads=size(12, 2),
        num_hidden_layers=1,
    )
    ids = _tokens(size, vocabulary, 8, 128)
    return model, {"input_ids": ids, "labels": ids}


@_architecture("transformers")
def t5(size):
    """An encoder-decoder whose attention has a learned bias."""
    vocabulary = size(32100, 131)
    model = _transformer(
        "T5ForConditionalGeneration",
        vocab_size=vocabulary,
        d_model=size(768, 32),
        d_ff=size(3072, 64),
        d_kv=size(64, 16),
        num_heads=size(12, 2),
        num_layers=1,
        decoder_start_token_id=0,
        use_cache=False,
    )
    source, target = _tokens(size, vocabulary, 32, 512), _tokens(size, vocabulary, 32, 128)
    return model, {"input_ids": source, "decoder_input_ids": target, "labels": target}


@_architecture("transformers")
def whisper(size):
    """An encoder-decoder for speech."""
    vocabulary, frames, bins = size(51865, 131), size(1500, 12), size(80, 8)
    sides = {"layers": 1, "attention_heads": size(12, 2), "ffn_dim": size(3072, 64)}
    model = _transformer(
        "WhisperForConditionalGeneration",
        vocab_size=vocabulary,
        d_model=size(768, 32),
        num_mel_bins=bins,
        max_source_positions=frames,
        use_cache=False,
        begin_suppress_tokens=None,
        **{f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "decoder_start")},
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sides.items()},
    )
    ids = _tokens(size, vocabulary, 8, 128)
    features = torch.randn(len(ids), bins, 2 * frames)
    return model, {"input_features": features, "decoder_input_ids": ids, "labels": ids}


@_architecture("transformers")
def wav2vec2(size):
    """A speech encoder on raw audio, with its Python-side random choices switched off."""
    model = _transformer(
        "Wav2Vec2ForCTC",
        vocab_size=29,
        hidden_size=size(768, 32),
        intermediate_size=size(3072, 64),
        num_attention_heads=size(12, 2),
        num_hidden_layers=1,
        conv_dim=(size(512, 8),) * 3,
        conv_kernel=(10, 8, 4),
        conv_stride=(5, 8, 4),
        num_conv_pos_embeddings=size(128, 4),
        num_conv_pos_embedding_groups=size(16, 2),
        layerdrop=0.0,
        mask_time_prob=0.0,
    )
    return model, {"input_values": torch.randn(size(8, 2), size(80000, 2000))}


@_architecture("transformers")
def siglip_vision(size):
    """The vision tower of a vision-language model, with a head size of 72."""
    side = size(224, 28)
    model = _transformer(
        "SiglipVisionModel",
        hidden_size=size(1152, 48),
        intermediate_size=size(4304, 90),
        num_attention_heads=size(16, 2),
        num_hidden_layers=2,
        image_size=side,
        patch_size=14,
    )
    return model, {"pixel_values": torch.randn(size(32, 2), 3, side, side)}


@_architecture("transformers")
def qwen2_5_vl_vision(size):
    """A vision tower of width 3420, with graph breaks where Python reads the grid."""
    from transformers.models.qwen2_5_vl import configuration_qwen2_5_vl, modeling_qwen2_5_vl

    config = configuration_qwen2_5_vl.Qwen2_5_VLVisionConfig(
        depth=2,
        hidden_size=size(1280, 32),
        intermediate_size=size(3420, 90),
        num_heads=size(16, 2),
        out_hidden_size=size(2048, 32),
        patch_size=size(14, 2),
        window_size=size(224, 8),
        fullatt_block_indexes=[1],
    )
    model = modeling_qwen2_5_vl.Qwen2_5_VisionTransformerPretrainedModel(config)
    rows, columns = size(32, 4), size(64, 8)
    patches = torch.randn(rows * columns, 3 * 2 * config.patch_size**2)
    # A meta tensor has no values, and these decide the shapes.
    grid = torch.tensor([[1, rows, columns]], device="cpu" if patches.is_meta else None)
    return model, {"hidden_states": patches, "grid_thw": grid}


def _timm(size, name, side, batch, **config):
    import timm

    model = timm.create_model(name, pretrained=False, num_classes=size(1001, 11), **config)
    return model, {"x": torch.randn(size(batch, 2), 3, side, side)}


@_architecture("timm")
def vit(size):
    """A vision transformer."""
    side = size(224, 32)
    config = {"img_size": side, "depth": 2, "embed_dim": size(768, 32), "num_heads": size(12, 2)}
    return _timm(size, "vit_base_patch16_224", side, 64, **config)


@_architecture("timm")
def eva02(size):
    """A vision transformer with rotary positions and a SwiGLU of width 2730."""
    side = size(224, 28)
    config = {"img_size": side, "depth": 2, "embed_dim": size(1024, 32), "num_heads": size(16, 2)}
    return _timm(size, "eva02_large_patch14_224", side, 32, **config)


@_architecture("timm")
def resnet(size):
    """A convolutional net with batch norm."""
    return _timm(size, "resnet10t", size(224, 64), 128, channels=size((64, 128, 256, 512), [8] * 4))


@_architecture("timm")
def convnext(size):
    """A convolutional net with depthwise convolutions and linear layers."""
    config = {"depths": (1, 1, 1, 1), "dims": size((96, 192, 384, 768), (8, 8, 16, 16))}
    return _timm(size, "convnext_tiny", size(224, 32), 64, **config)
