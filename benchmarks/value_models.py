"""The functions that benchmarks/values.py checks. Each maker takes a device and a dtype."""

import functools

import torch
import torch.nn.functional as F

from suites.architectures import ARCHITECTURES

TEXT = "The tensor cores of a GPU want sizes that are multiples of eight. Odd ones are padded."


def on_device(model, kwargs, device, dtype):
    def moved(x):
        return x.to(device, dtype if x.is_floating_point() else None)

    return model.to(device, dtype), {name: moved(x) for name, x in kwargs.items()}, True


def architecture(name, device, dtype):
    """Make a tiny model in training mode, with all that the model returns."""
    model, kwargs = ARCHITECTURES[name].build("cpu", tiny=True)
    return on_device(model, kwargs, device, dtype)


def decode(cache_kind, device, dtype):
    import transformers

    model, kwargs, _ = architecture("llama", device, dtype)
    options = {"max_cache_len": 24} if cache_kind == "StaticCache" else {}
    cache = getattr(transformers, cache_kind)(config=model.eval().config, **options)

    @torch.no_grad()
    def step(ids, cache):
        return model(input_ids=ids, past_key_values=cache, use_cache=True)

    step(kwargs["input_ids"][:, :-1], cache)
    return step, {"ids": kwargs["input_ids"][:, -1:].contiguous(), "cache": cache}, False


def pretrained(name, kind, device, dtype):
    """Load a model in training mode, with a padded batch. Raise OSError if it cannot be fetched."""
    import transformers

    model = getattr(transformers, kind).from_pretrained(name).train()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    kwargs = dict(tokenizer([TEXT, TEXT[:40]], padding=True, return_tensors="pt"))
    kwargs["labels"] = kwargs["input_ids"].masked_fill(kwargs["attention_mask"] == 0, -100)
    if "whisper" in name:
        model.config.apply_spec_augment = False  # which NumPy draws
        chirp = (torch.arange(48000) ** 2 / 1e5).sin().numpy()
        extract = transformers.AutoFeatureExtractor.from_pretrained(name)
        features = extract(chirp, sampling_rate=16000, return_tensors="pt").input_features
        ids = kwargs["input_ids"][:1]
        kwargs = {"input_features": features, "decoder_input_ids": ids, "labels": ids}
    return on_device(model, kwargs, device, dtype)


def causal_mask(a, b):
    return a @ b + a.new_full((16, 30), -1e9).triu(1)


def masked_rows(a, b):
    return (a @ b / 8 + F.pad(a.new_zeros(4, 30), (0, 0, 0, 12), value=-1e9)).softmax(-1)


def outlier_row(a, b):
    return (a * F.pad(a.new_ones(15, 1), (0, 0, 0, 1), value=4096)) @ b


def fp8_cast(a, b):
    return a.to(torch.float8_e4m3fn).to(b.dtype) @ b


def hider(fn, device, dtype):
    """Make operands for a function whose result has large values, which could hide an error."""
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(size, generator=generator) for size in [(16, 45), (45, 30)])
    return fn, {"a": a.to(device, dtype), "b": b.to(device, dtype)}, False


HIDERS = {
    fn.__name__: functools.partial(hider, fn)
    for fn in (causal_mask, masked_rows, outlier_row, fp8_cast)
}
TINY = {name: functools.partial(architecture, name) for name in ARCHITECTURES} | {
    "decode": functools.partial(decode, "DynamicCache"),
    "static_decode": functools.partial(decode, "StaticCache"),
}
PRETRAINED = {
    name.partition("/")[2]: functools.partial(pretrained, name, kind)
    for name, kind in {
        "distilbert/distilgpt2": "GPT2LMHeadModel",
        "google-bert/bert-base-uncased": "BertForMaskedLM",
        "openai/whisper-tiny": "WhisperForConditionalGeneration",
    }.items()
}
MODELS = HIDERS | TINY | PRETRAINED
