"""Changes that a team might merge, each as the step before it and the step after it.

Half are meant to be harmless. Whether one is, the H100's timing of both steps decides.
"""

import functools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from suites import architectures


class Change(NamedTuple):
    name: str
    before: str
    after: str
    cause: str | None  # a pattern that the first cause must match; None if it should be harmless

    @property
    def stalls(self):
        """Whether it adds a graph break or a host sync."""
        return any(word in (self.cause or "") for word in ("graph break", "item"))


# Each takes a device, and gives a function, its keyword arguments and options for `inductor`.
STEPS = {}
CHANGES = []


def _llama(batch=8, length=1024, layers=1, **config):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 16000, "hidden_size": 1536, "intermediate_size": 4096}
    sizes |= {"num_attention_heads": 12, "num_key_value_heads": 4, "num_hidden_layers": layers}
    model = LlamaForCausalLM(LlamaConfig(use_cache=False, **sizes | config))
    return model.bfloat16(), {"input_ids": torch.randint(3, 16000, (batch, length))}


def _neox(batch=8, **config):
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    sizes = {"vocab_size": 16000, "hidden_size": 1024, "intermediate_size": 4096}
    sizes |= {"num_attention_heads": 8, "num_hidden_layers": 1}
    ids = torch.randint(3, 16000, (batch, 512))
    model = GPTNeoXForCausalLM(GPTNeoXConfig(use_cache=False, **sizes | config))
    return model, {"input_ids": ids, "labels": ids}


def _bert(**config):
    from transformers import BertConfig, BertModel

    sizes = {"vocab_size": 8000, "hidden_size": 1024, "intermediate_size": 4096}
    sizes |= {"num_attention_heads": 16, "num_hidden_layers": 1}
    model = BertModel(BertConfig(**sizes | config))
    return model, {"input_ids": torch.randint(3, 8000, (48, 512))}


def _vit(**config):
    import timm

    sizes = {"depth": 1, "num_classes": 1000, "global_pool": "avg"}
    model = timm.create_model("vit_base_patch16_224", **sizes | config)
    return model, {"x": torch.randn(64, 3, 224, 224)}


def _decode(**config):
    """One token for each sequence, where reading the weights takes much of the time."""
    sizes = {"hidden_size": 6144, "intermediate_size": 24576, "vocab_size": 65536}
    sizes |= {"num_attention_heads": 48, "num_key_value_heads": 48}
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.bfloat16)
    try:
        return _llama(384, 1, tie_word_embeddings=True, **sizes | config)
    finally:
        torch.set_default_dtype(default)


_BASES = {
    "llama": (_llama, False),
    "bert": (_bert, False),
    "decode": (_decode, False),
    "neox": (_neox, True),
    "vit": (_vit, True),
}


def _step(base, edit, config, device):
    build, training = _BASES[base]
    with torch.random.fork_rng(devices=[]), torch.device(device):
        torch.default_generator.manual_seed(0)
        model, kwargs = build(**config)
        model = (edit and edit(model)) or model
    return *architectures.step(model, kwargs, training), {"backward": training}


for _base in _BASES:
    STEPS[_base] = functools.partial(_step, _base, None, {})


def _add(base, name, cause=None, edit=None, **config):
    """`edit` changes the model in place, or returns another."""
    STEPS[f"{base}-{name}"] = functools.partial(_step, base, edit, config)
    CHANGES.append(Change(f"{base}-{name}", base, f"{base}-{name}", cause))


def _edit(base, cause=None):
    return lambda edit: _add(base, edit.__name__, cause, edit)


def _undo(name):
    """Taking a harmful change back is a gain."""
    base = name.partition("-")[0]
    CHANGES.append(Change(f"{name}-undone", name, base, None))


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args, **kwargs):
        return self.inner(*args, **kwargs)


def _forward(module, forward):
    """Give a module another `forward`, as an edit of its class would."""
    module.__class__ = type(type(module).__name__, (type(module),), {"forward": forward})


def _then(module, after):
    module.register_forward_hook(lambda module, args, output: after(output))


def _mlp(model):
    return model.model.layers[0].mlp


# Harmless.

_add("llama", "wrapped", edit=Wrapper)
_add("vit", "wrapped", edit=Wrapper)
_add("llama", "other_epsilon", rms_norm_eps=1e-5)
_add("llama", "aligned_tokens_added", vocab_size=16064)
_add("llama", "smaller_batch", batch=6)
_add("llama", "narrower", intermediate_size=3584)
_add("bert", "relu", hidden_act="relu")
_add("bert", "more_positions", max_position_embeddings=514)
_add("bert", "odd_embedding_table", vocab_size=8003)
_add("vit", "odd_classes", num_classes=1003)
_add("decode", "other_epsilon", rms_norm_eps=1e-5)


@_edit("llama")
def renamed(model):
    mlp = _mlp(model)
    mlp.w1, mlp.w2, mlp.w3 = mlp.gate_proj, mlp.down_proj, mlp.up_proj
    del mlp.gate_proj, mlp.down_proj, mlp.up_proj
    _forward(mlp, lambda self, x: self.w2(F.silu(self.w1(x)) * self.w3(x)))


@_edit("llama")
def lines_reordered(model):
    def forward(self, x):
        up = self.up_proj(x)
        gate = self.gate_proj(x)
        return self.down_proj(up * self.act_fn(gate))

    _forward(_mlp(model), forward)


@_edit("llama")
def silu_written_out(model):
    _forward(_mlp(model).act_fn, lambda self, x: x * torch.sigmoid(x))


@_edit("llama")
def scaled_branch(model):
    _then(_mlp(model), lambda y: y * 0.5)


@_edit("llama")
def shape_asserted(model):
    def checked(y):
        assert y.shape[-1] == 1536
        return y.contiguous().view(-1, 1536).view_as(y)

    _then(_mlp(model), checked)


@_edit("bert")
def tiny_odd_head(model):
    model.pooler.activation = nn.Sequential(nn.Tanh(), nn.Linear(1024, 3))


@_edit("bert")
def einsum(model):
    dense = model.pooler.dense
    _forward(dense, lambda self, x: torch.einsum("bi,oi->bo", x, self.weight) + self.bias)


@_edit("neox")
def layer_wrapped(model):
    model.gpt_neox.layers[0].mlp = Wrapper(model.gpt_neox.layers[0].mlp)


@_edit("neox")
def frozen_embedding(model):
    model.gpt_neox.embed_in.requires_grad_(False)


@_edit("decode")
def head_as_matmul(model):
    _forward(model.lm_head, lambda self, x: x @ self.weight.t())


# Not harmless.

_add("llama", "token_added", "lm_head.*16001", vocab_size=16001)
_add("llama", "odd_width", "mlp.*4090", intermediate_size=4090)
_add("llama", "wider", "mlp", intermediate_size=5632)
_add("llama", "eager_attention", "self_attn", attn_implementation="eager")
_add("llama", "second_layer", "layers", layers=2)
_add("bert", "odd_width", "(intermediate|output).*4095", intermediate_size=4095)
_add("neox", "token_added", "(embed_out|lm_head).*16001", vocab_size=16001)
_add("neox", "larger_batch", ".", batch=10)
_add("vit", "odd_width", "mlp.*3070", mlp_ratio=3070.5 / 768)
_add("vit", "smaller_patches", ".", patch_size=14)
_add("decode", "token_added", "lm_head.*65537", vocab_size=65537)


@_edit("llama", r"\.item\(\)")
def item_logged(model):
    def logged(y):
        model.last_activation = y[0, 0, 0].item()
        return y

    _then(_mlp(model), logged)


@_edit("neox", "graph break|host sync")
def checked_for_nan(model):
    def checked(y):
        if y.isnan().any():
            raise FloatingPointError
        return y

    _then(model.gpt_neox.layers[0].mlp, checked)


@_edit("bert", "graph break")
def printed(model):
    def shown(y):
        print(end="")
        return y

    _then(model.embeddings, shown)


@_edit("llama", "lm_head.*float32")
def float32_head(model):
    def forward(self, x):
        with torch.autocast("cuda", enabled=False):
            return F.linear(x[:, -256:].float(), self.weight.float())

    _forward(model.lm_head, forward)


@_edit("vit", "fc2.*float32")
def float32_layer(model):
    def forward(self, x):
        with torch.autocast("cuda", enabled=False):
            return F.linear(x.float(), self.weight, self.bias)

    _forward(model.blocks[0].mlp.fc2, forward)


@_edit("bert", "float64")
def float64_activation(model):
    activation = model.encoder.layer[0].intermediate.intermediate_act_fn
    _forward(activation, lambda self, x: F.gelu(x.double()).to(x.dtype))


@_edit("bert", "math attention")
def math_attention(model):
    attention = model.encoder.layer[0].attention.self
    plain = type(attention).forward

    def forward(self, *args, **kwargs):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return plain(self, *args, **kwargs)

    _forward(attention, forward)


@_edit("decode", "mlp.*cop")
def weights_joined_at_each_call(model):
    def forward(self, x):
        both = torch.cat([self.gate_proj.weight, self.up_proj.weight])
        gate, up = F.linear(x, both).chunk(2, -1)
        return self.down_proj(F.silu(gate) * up)

    _forward(_mlp(model), forward)


@_edit("decode", "o_proj.*cop")
def weight_left_in_float32(model):
    model.model.layers[0].self_attn.o_proj.float()


@torch.library.custom_op("model_changes::clamped", mutates_args=())
def _clamped(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(-30, 30)


_clamped.register_fake(torch.empty_like)


@_edit("bert", "clamped")
def fusion_lost(model):
    _then(model.encoder.layer[0].intermediate, _clamped)


@_edit("llama", "graph break|eager")
def activation_not_compiled(model):
    @torch.compiler.disable
    def activation(x):
        return x * torch.sigmoid(1.702 * x)

    _forward(_mlp(model).act_fn, lambda self, x: activation(x))


@_edit("llama", "lm_head")
def logits_in_float32(model):
    _then(model.lm_head, lambda y: y.float())


@_edit("vit", "blocks")
def checkpointed(model):
    model.set_grad_checkpointing()


def _refined(rounds, device):
    """A compiled block in a loop that is not compiled."""
    from timm.models.vision_transformer import Block

    with torch.device(device):
        block, x = Block(1024, 16).bfloat16().eval(), torch.randn(32, 512, 1024).bfloat16()

    def step(x):
        with torch.no_grad():
            for _ in range(rounds):
                torch._dynamo.graph_break()
                x = block(x)
            return x

    return step, {"x": x}, {}


STEPS["refined"] = functools.partial(_refined, 2)
STEPS["refined-once_more"] = functools.partial(_refined, 3)
CHANGES.append(Change("refined-once_more", "refined", "refined-once_more", "mlp|attn"))

for _name in ("llama-token_added", "bert-printed", "vit-float32_layer", "bert-math_attention"):
    _undo(_name)
