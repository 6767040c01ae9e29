"""Steps of public architectures, at their real widths and a small depth, to judge the estimate.

Each function builds its model on "cuda" and returns the step. They need transformers, timm,
torchvision, diffusers and torch_geometric.
"""

import functools
import itertools

import torch
import torch.nn.functional as F
from torch import nn

BF16 = torch.bfloat16
STEPS = {}


def listed(domain, name, *ways):
    """List a builder once for each way: a mode, and `compiled`, `graphs` or `eager`."""

    def add(build):
        for way in ways:
            STEPS[f"{domain} {name} {way}"] = functools.partial(_made, build, *way.split())
        return build

    return add


def _made(build, mode, how):
    torch.manual_seed(0)
    wrap = {
        "eager": lambda fn: fn,
        "compiled": torch.compile,
        "graphs": functools.partial(torch.compile, mode="reduce-overhead"),
    }[how]
    with torch.device("cuda"):
        return build(mode, wrap)


def step_of(model, call, mode, wrap, dtype=BF16, optimizer=None):
    """Train float32 weights under autocast, or infer with weights of `dtype`."""
    model.cuda()
    if mode != "training":
        forward = wrap(call)
        model.to(dtype).eval()
        return torch.no_grad()(forward)
    optimizer = optimizer or functools.partial(torch.optim.AdamW, fused=True)
    forward, optimizer = wrap(call), optimizer(model.train().parameters(), lr=1e-5)

    def step():
        with torch.autocast("cuda", BF16, enabled=dtype == BF16):
            loss = forward()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def values(mode, *size, dtype=BF16):
    return torch.randn(size, dtype=torch.float32 if mode == "training" else dtype)


def hf_model(kind, name, **config):
    import transformers

    return getattr(transformers, kind).from_config(
        transformers.AutoConfig.for_model(name, **config)
    )


def _sizes(hidden, inner, heads, kv_heads, vocabulary, layers=2, **more):
    return {
        "hidden_size": hidden, "intermediate_size": inner, "num_attention_heads": heads,
        "num_key_value_heads": kv_heads, "vocab_size": vocabulary, "num_hidden_layers": layers,
        **more,
    }  # fmt: skip


def decoder(name, config, batch, length, mode, wrap):
    import transformers

    model = hf_model("AutoModelForCausalLM", name, **config)
    ids = torch.randint(1000, (batch, length))
    if mode == "training":
        return step_of(model, lambda: model(ids, labels=ids, use_cache=False).loss, mode, wrap)
    if mode == "prefill":
        return step_of(model, lambda: model(ids, logits_to_keep=1).logits, mode, wrap)
    cache = transformers.StaticCache(model.config, max_cache_len=length)
    with torch.no_grad():
        model.to(BF16).eval()(ids[:, :8], past_key_values=cache)
    token = ids[:, :1].contiguous()

    def next_token():
        best, tokens = model(token, past_key_values=cache).logits[:, -1].float().topk(40)
        odds = best.softmax(-1)
        return tokens.gather(1, (odds / torch.empty_like(odds).exponential_()).argmax(-1, True))

    return step_of(model, next_token, mode, wrap)


_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
for _name, _config, _batch, _length, _ways in [
    ("gpt2", {"n_layer": 2}, 8, 1024, ["training compiled", "training eager"]),
    ("llama", _sizes(2048, 5632, 32, 4, 32000), 4, 2048, ["training eager", "decode graphs"]),
    ("qwen3", _sizes(1024, 3072, 16, 8, 151936), 2, 1024, ["training compiled", "decode eager"]),
    ("mistral", _sizes(4096, 14336, 32, 8, 32000), 2, 2048, ["prefill compiled"]),
    ("gemma2", _sizes(2304, 9216, 8, 4, 256000), 4, 1024, ["prefill eager"]),
    ("qwen2", _sizes(3584, 18944, 28, 4, 152064), 32, 2048, ["decode graphs", "prefill eager"]),
    ("phi3", _sizes(3072, 8192, 32, 32, 32064), 16, 1024, ["decode compiled", "prefill compiled"]),
    ("gpt_neox", _sizes(2048, 8192, 16, 16, 50304, 4), 8, 1024, ["training eager", "decode eager"]),
    ("mixtral", _sizes(2048, 5632, 16, 4, 32000, **_EXPERTS), 4, 1024, ["prefill eager"]),
    ("olmo2", _sizes(2048, 8192, 16, 16, 100352), 2, 2048, ["training compiled"]),
]:
    listed("language", _name, *_ways)(functools.partial(decoder, _name, _config, _batch, _length))


def encoder(name, config, batch, length, mode, wrap):
    model = hf_model("AutoModelForMaskedLM" if mode == "training" else "AutoModel", name, **config)
    ids = torch.randint(1000, (batch, length))
    labels = {"labels": ids} if mode == "training" else {}
    return step_of(model, lambda: model(ids, **labels)[0], mode, wrap)


for _name, _config, _batch, _length, _ways in [
    ("bert", {"num_hidden_layers": 2}, 32, 384, ["training compiled", "inference eager"]),
    ("distilbert", {"n_layers": 4}, 1, 128, ["inference compiled", "inference eager"]),
    ("deberta-v2", {"num_hidden_layers": 2}, 16, 512, ["inference eager"]),
    ("roberta", {"num_hidden_layers": 4}, 16, 256, ["training eager"]),
]:
    listed("language", _name, *_ways)(functools.partial(encoder, _name, _config, _batch, _length))


@listed("language", "t5", "training eager")
def t5(mode, wrap):
    sizes = {"d_model": 768, "d_ff": 3072, "num_heads": 12, "num_layers": 2}
    model = hf_model("AutoModelForSeq2SeqLM", "t5", **sizes, decoder_start_token_id=0)
    ids, labels = torch.randint(1000, (16, 512)), torch.randint(1000, (16, 128))
    return step_of(model, lambda: model(ids, labels=labels).loss, mode, wrap)


@listed("language", "lstm", "training eager")
def lstm(mode, wrap):
    """The medium language model of Zaremba et al."""
    table, layers, head = nn.Embedding(10000, 650), nn.LSTM(650, 650, 2), nn.Linear(650, 10000)
    ids = torch.randint(10000, (35, 64))

    def loss():
        return F.cross_entropy(head(layers(table(ids))[0]).flatten(0, 1), ids.flatten())

    model = nn.ModuleList([table, layers, head])
    return step_of(model, loss, mode, wrap, torch.float32, torch.optim.SGD)


def classifier(name, options, batch, is_channels_last, dtype, mode, wrap):
    import timm

    with torch.device("cpu"):
        model = timm.create_model(name, **options)
    images, labels = values(mode, batch, 3, 224, 224, dtype=dtype), torch.randint(1000, (batch,))
    if is_channels_last:
        model.to(memory_format=torch.channels_last)
        images = images.contiguous(memory_format=torch.channels_last)
    if mode != "training":
        return step_of(model, lambda: model(images), mode, wrap, dtype)
    sgd = functools.partial(torch.optim.SGD, momentum=0.9)
    return step_of(model, lambda: F.cross_entropy(model(images), labels), mode, wrap, dtype, sgd)


for _name, _options, _batch, _last, _dtype, _ways in [
    ("resnet26", {}, 96, True, BF16, ["training eager", "inference compiled"]),
    ("resnet10t", {}, 128, False, BF16, ["training compiled"]),
    ("vit_base_patch16_224", {"depth": 2}, 128, False, BF16, ["training eager"]),
    ("deit3_large_patch16_224", {"depth": 3}, 64, False, BF16, ["inference compiled"]),
    ("convnext_tiny", {"depths": (1, 1, 1, 1)}, 96, True, BF16, ["training compiled"]),
    ("swin_tiny_patch4_window7_224", {"depths": [2] * 4}, 64, False, BF16, ["inference eager"]),
    ("efficientnet_b0", {}, 128, True, torch.float16, ["inference eager"]),
    ("vgg11_bn", {}, 32, False, torch.float32, ["training eager"]),
    ("mobilenetv2_100", {}, 64, False, torch.float32, ["inference eager"]),
    ("mixer_b16_224", {}, 64, False, BF16, ["inference eager"]),
]:  # fmt: skip
    _build = functools.partial(classifier, _name, _options, _batch, _last, _dtype)
    listed("vision", _name.partition("_")[0], *_ways)(_build)


@listed("vision", "r3d", "inference eager")
def video(mode, wrap):
    import torchvision

    model, clips = torchvision.models.video.r3d_18(), values(mode, 8, 3, 16, 112, 112)
    return step_of(model, lambda: model(clips), mode, wrap)


@listed("vision", "dcgan", "training eager")
def dcgan(mode, wrap):
    layers = [nn.ConvTranspose2d(100, 512, 4, bias=False)]
    for inputs, outputs in itertools.pairwise((512, 256, 128, 64, 3)):
        layers += [nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)]
    model, noise = nn.Sequential(*layers), values(mode, 256, 100, 1, 1)
    return step_of(model, lambda: model(noise).tanh().mean(), mode, wrap, torch.float32)


def denoiser(model, mode, wrap, *args, **kwargs):
    def call():
        sample = model(*args, **kwargs).sample
        return sample.float().square().mean() if mode == "training" else sample

    return step_of(model, call, mode, wrap)


@listed("diffusion", "ddpm", "training eager", "inference compiled")
def ddpm(mode, wrap):
    import diffusers

    model = diffusers.UNet2DModel(
        block_out_channels=(128, 256),
        layers_per_block=1,
        attention_head_dim=64,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    return denoiser(model, mode, wrap, values(mode, 128, 3, 32, 32), torch.randint(999, (128,)))


@listed("diffusion", "dit", "training compiled", "inference eager")
def dit(mode, wrap):
    import diffusers

    model, steps = diffusers.DiTTransformer2DModel(num_layers=2), torch.randint(999, (64,))
    return denoiser(model, mode, wrap, values(mode, 64, 4, 32, 32), steps, steps)


@listed("diffusion", "stable-diffusion", "inference eager")
def stable_diffusion(mode, wrap):
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(320, 640),
        layers_per_block=1,
        attention_head_dim=(5, 10),
        cross_attention_dim=1024,
        down_block_types=("CrossAttnDownBlock2D",) * 2,
        up_block_types=("CrossAttnUpBlock2D",) * 2,
    )
    latents, text = values(mode, 8, 4, 64, 64), values(mode, 8, 77, 1024)
    return denoiser(model, mode, wrap, latents, torch.randint(999, (8,)), text)


@listed("diffusion", "sd3", "inference compiled")
def sd3(mode, wrap):
    import diffusers

    sizes = {"num_attention_heads": 24, "caption_projection_dim": 1536, "pos_embed_max_size": 64}
    model = diffusers.SD3Transformer2DModel(num_layers=2, **sizes)
    inputs = values(mode, 2, 16, 128, 128), values(mode, 2, 333, 4096), values(mode, 2, 2048)
    return denoiser(model, mode, wrap, *inputs, torch.randint(999, (2,)))


@listed("diffusion", "vae", "inference eager")
def vae(mode, wrap):
    import diffusers

    model = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
    )
    latents = values(mode, 2, 4, 64, 64)
    return step_of(model, lambda: model.decode(latents).sample, mode, wrap)


@listed("speech", "whisper", "training compiled", "inference eager")
def whisper(mode, wrap):
    heads = {"encoder_attention_heads": 12, "decoder_attention_heads": 12}
    sizes = {"d_model": 768, "encoder_ffn_dim": 3072, "decoder_ffn_dim": 3072}
    layers = {"encoder_layers": 2, "decoder_layers": 1}
    model = hf_model("AutoModelForSpeechSeq2Seq", "whisper", **heads, **sizes, **layers)
    features, ids = values(mode, 16, 80, 3000), torch.randint(1000, (16, 96))
    labels = {"labels": ids} if mode == "training" else {}

    def call():
        return model(features, decoder_input_ids=ids, use_cache=False, **labels)[0]

    return step_of(model, call, mode, wrap)


def speech_encoder(name, config, size, mode, wrap):
    model, inputs = hf_model("AutoModel", name, num_hidden_layers=2, **config), values(mode, *size)

    def call():
        states = model(inputs)[0]
        return states.float().square().mean() if mode == "training" else states

    return step_of(model, call, mode, wrap)


_STEADY = {"apply_spec_augment": False, "layerdrop": 0.0}
for _name, _config, _size, _ways in [
    ("wav2vec2", _STEADY, (8, 160000), ["training eager"]),
    ("hubert", _STEADY, (8, 128000), ["inference compiled"]),
    ("wav2vec2-bert", _STEADY, (16, 500, 160), ["inference eager"]),
    ("audio-spectrogram-transformer", {}, (16, 1024, 128), ["inference compiled"]),
]:
    listed("speech", _name, *_ways)(functools.partial(speech_encoder, _name, _config, _size))


@listed("speech", "hifi-gan", "inference eager")
def hifi_gan(mode, wrap):
    import transformers

    model = transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig())
    spectrogram = values(mode, 8, 400, 80, dtype=torch.float16)
    return step_of(model, lambda: model(spectrogram), mode, wrap, torch.float16)


def mlp(*widths):
    pairs = ((nn.Linear(*each), nn.ReLU()) for each in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain.from_iterable(pairs))[:-1]


@listed("recommender", "dlrm", "training eager", "training compiled", "inference eager")
def dlrm(mode, wrap):
    tables = nn.ModuleList(nn.EmbeddingBag(200000, 128, mode="sum") for _ in range(8))
    bottom, top = mlp(13, 512, 256, 128), mlp(128 + 36, 1024, 512, 256, 1)
    dense, ids = torch.randn(16384, 13), torch.randint(200000, (8, 16384, 20))
    rows, columns = torch.tril_indices(9, 9, -1)

    def call():
        x = bottom(dense)
        features = torch.stack(
            [x, *(table(each) for table, each in zip(tables, ids, strict=True))], 1
        )
        logits = top(torch.cat([x, (features @ features.mT)[:, rows, columns]], 1))
        return F.binary_cross_entropy_with_logits(logits, (dense[:, :1] > 0).float())

    model = nn.ModuleList([tables, bottom, top])
    return step_of(model, call, mode, wrap, torch.float32, torch.optim.SGD)


@listed("recommender", "neumf", "training eager")
def neumf(mode, wrap):
    tables = nn.ModuleList(nn.Embedding(rows, 192) for rows in (138493, 26744))
    layers, head = mlp(256, 256, 128, 64), nn.Linear(128, 1)
    ids = [torch.randint(each.num_embeddings, (131072,)) for each in tables]

    def loss():
        user, item = (table(each) for table, each in zip(tables, ids, strict=True))
        deep = layers(torch.cat([user[:, 64:], item[:, 64:]], 1))
        return F.softplus(head(torch.cat([user[:, :64] * item[:, :64], deep], 1))).mean()

    model = nn.ModuleList([tables, layers, head])
    return step_of(model, loss, mode, wrap, optimizer=torch.optim.Adam)


@listed("recommender", "sasrec", "training compiled")
def sasrec(mode, wrap):
    table = nn.Embedding(26744, 256)
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 2)
    ids, mask = torch.randint(26744, (3, 256, 200)), torch.full((200, 200), -torch.inf).triu(1)

    def loss():
        states = layers(table(ids[0]), mask, is_causal=True)
        return F.softplus((states * (table(ids[2]) - table(ids[1]))).sum(-1)).mean()

    return step_of(nn.ModuleList([table, layers]), loss, mode, wrap)


@listed("recommender", "two-tower", "inference eager")
def two_tower(mode, wrap):
    tower, items = mlp(512, 1024, 128), values(mode, 500000, 128)
    users = values(mode, 256, 512)
    return step_of(tower, lambda: (F.normalize(tower(users)) @ items.T).topk(100), mode, wrap)


def graph_network(name, options, mode, wrap):
    """Classify the nodes of a random graph of the size of ogbn-arxiv."""
    from torch_geometric.nn import models

    model = getattr(models, name)(128, 256, 3, 40, **options)
    nodes, edges = torch.randn(169343, 128), torch.randint(169343, (2, 1166243))
    labels = torch.randint(40, (169343,))

    def call():
        logits = model(nodes, edges)
        return F.cross_entropy(logits, labels) if mode == "training" else logits

    return step_of(model, call, mode, wrap, torch.float32, torch.optim.Adam)


for _name, _options, _ways in [
    ("GCN", {"dropout": 0.5}, ["training eager"]),
    ("GraphSAGE", {}, ["training compiled", "inference eager"]),
    ("GAT", {"heads": 4}, ["training eager"]),
    ("GIN", {"norm": "batch_norm"}, ["inference compiled", "training eager"]),
]:
    listed("graph", _name.lower(), *_ways)(functools.partial(graph_network, _name, _options))

# Every second one of these, in the order of their names, was set aside before any was measured.
_FIRST = sorted(STEPS)
# A miss in each of these led to a fix, so they no longer are.
_MOVED_OVER = {
    "language qwen3 training compiled",
    "language olmo2 training compiled",
    "language bert training compiled",
    "language distilbert inference compiled",
    "speech wav2vec2 training eager",
    "vision deit3 inference compiled",
    "diffusion sd3 inference compiled",
    "recommender dlrm training compiled",
    "recommender neumf training eager",
    "vision regnety inference eager",
}

# The steps from here on take their places, and all are set aside.
_OPT = {"num_hidden_layers": 2, "hidden_size": 1024, "word_embed_proj_dim": 1024}
for _name, _config, _batch, _length, _ways in [
    ("opt", _OPT | {"num_attention_heads": 16, "ffn_dim": 4096}, 4, 1024, ["training compiled"]),
    ("granite", _sizes(2048, 8192, 32, 8, 49155), 8, 512, ["decode compiled"]),
    ("starcoder2", _sizes(3072, 12288, 24, 2, 49152, 4), 4, 1024, ["decode eager"]),
]:
    listed("language", _name, *_ways)(functools.partial(decoder, _name, _config, _batch, _length))
for _name, _config, _batch, _length, _ways in [
    ("xlm-roberta", {"num_hidden_layers": 2, "vocab_size": 250002}, 8, 256, ["training compiled"]),
    ("electra", {}, 4, 128, ["inference eager"]),
    ("albert", {"num_hidden_layers": 2}, 8, 256, ["training eager"]),
]:
    listed("language", _name, *_ways)(functools.partial(encoder, _name, _config, _batch, _length))
for _name, _options, _batch, _last, _dtype, _ways in [
    ("densenet121", {}, 16, True, BF16, ["training eager"]),
    ("regnety_032", {}, 64, True, torch.float16, ["inference eager"]),
]:
    _build = functools.partial(classifier, _name, _options, _batch, _last, _dtype)
    listed("vision", _name.partition("_")[0], *_ways)(_build)
for _name, _size, _way in [
    ("wavlm", (4, 96000), "inference eager"),
    ("unispeech", (6, 64000), "training eager"),
]:
    listed("speech", _name, _way)(functools.partial(speech_encoder, _name, _STEADY, _size))


@listed("recommender", "gru4rec", "training eager")
def gru4rec(mode, wrap):
    table, layers = nn.Embedding(37483, 128), nn.GRU(128, 256, batch_first=True)
    head, ids = nn.Linear(256, 37483), torch.randint(37483, (512, 20))

    def loss():
        return F.cross_entropy(head(layers(table(ids))[0][:, -1]), ids[:, 0])

    model = nn.ModuleList([table, layers, head])
    return step_of(model, loss, mode, wrap, torch.float32, torch.optim.Adam)


@listed("recommender", "youtube", "training eager")
def youtube(mode, wrap):
    """The candidate network of Covington et al., with sampled classes."""
    tables = nn.ModuleList(nn.EmbeddingBag(500000, 256) for _ in range(2))
    layers, ids = mlp(512, 1024, 512, 256, 4096), torch.randint(500000, (2, 4096, 50))

    def loss():
        bags = [table(each) for table, each in zip(tables, ids, strict=True)]
        return F.cross_entropy(layers(torch.cat(bags, 1)), ids[0, :, 0] % 4096)

    model = nn.ModuleList([tables, layers])
    return step_of(model, loss, mode, wrap, torch.float32, torch.optim.SGD)


HELD_OUT = (STEPS.keys() - set(_FIRST) | set(_FIRST[::2])) - _MOVED_OVER
