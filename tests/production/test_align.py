"""`align`: the matmuls are aligned, and the model stays the same model."""

import copy
import functools
import gc
import io
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from pytest_padmm import AlignWarning, align
from pytest_padmm.production.plans import plan_file
from pytest_padmm.rules.plans import Treatment
from pytest_padmm.rules.signature import Signature
from pytest_padmm.values.snapshot import Snapshot

pytestmark = [
    pytest.mark.filterwarnings("error::pytest_padmm.AlignWarning"),
    pytest.mark.usefixtures("always_padding"),
]
IDS = torch.arange(16).view(2, 8) * 7


class Net(nn.Module):
    """An odd N, an odd K and N, an odd K, and a tied head with a bias."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(131, 32)
        self.up, self.mix, self.down = nn.Linear(32, 45), nn.Linear(45, 21), nn.Linear(21, 32)
        self.head = nn.Linear(32, 131)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.down(self.mix(self.up(self.embed(ids)).tanh()).sigmoid()))


@pytest.fixture
def pair():
    """An aligned model, and the model that it was."""
    torch.manual_seed(0)
    torch.compiler.reset()
    plain = Net()
    model = copy.deepcopy(plain)
    assert list(align(model).changed) == ["up", "mix", "down", "head"]
    return model, plain


def loss(model):
    return F.cross_entropy(model(IDS).view(-1, 131), IDS.view(-1))


def assert_same(model, plain, call=None, **tolerance):
    call = model if call is None else call
    assert_close(call(IDS), plain(IDS), check_stride=True, **tolerance)
    found = torch.autograd.grad(loss(call), list(model.parameters()))
    expected = torch.autograd.grad(loss(plain), list(plain.parameters()))
    assert_close(found, expected, check_stride=True, **tolerance)


def odd_matmuls(model):
    """Those of a training step that have a misaligned size."""
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
                sizes.append((*args[-2].shape, args[-1].shape[1]))
            return op(*args, **(kwargs or {}))

    with Watch():
        torch.autograd.grad(loss(model), list(model.parameters()))
    assert len(sizes) == 12
    return [each for each in sizes if any(size % 4 for size in each)]


def test_outputs_and_gradients_are_equal_and_every_matmul_is_aligned(pair):
    assert_same(*pair)
    assert [len(odd_matmuls(each)) for each in pair] == [0, 12]


def test_parameters_and_types_are_not_touched():
    model = Net()
    loss(model).backward()

    def state():
        tensors = [(id(p), p.data_ptr(), p.stride(), id(p.grad)) for p in model.parameters()]
        return tensors, [type(each) for each in model.modules()]

    before = state()
    align(model)
    loss(model).backward()
    assert state() == before


def test_the_result_says_what_it_did_and_a_second_call_does_nothing(pair):
    model, plain = pair
    pointers = [each.data_ptr() for each in model.parameters()]
    again = align(model)
    assert (again.changed, set(again.left.values())) == ({}, {"it is aligned already"})
    assert pointers == [each.data_ptr() for each in model.parameters()]
    assert str(align(plain)).startswith("4 changed, 0 left\nup: 32 -> 45 is padded to 32 -> 48\n")
    assert align(nn.Linear(768, 50257, device="meta")).changed[""] == ((768, 50257), (768, 50304))
    assert str(align(nn.Linear(8, 1000))) == "0 changed, 0 left"


def test_bad_input_is_still_an_error(pair):
    with pytest.raises(IndexError):
        pair[0](torch.tensor([131]))
    for width in (44, 48):
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            pair[0].mix(torch.ones(2, width))
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module, not a OrderedDict"):
        align(pair[1].state_dict())


def train(model, make, steps=3):
    optimizer = make(model.parameters())

    def closure():
        optimizer.zero_grad()
        (result := loss(model)).backward()
        return result

    for step in range(steps):
        if step % 2 or isinstance(optimizer, torch.optim.LBFGS):
            optimizer.step(closure)
        else:
            closure()
            optimizer.step()
    return optimizer


OPTIMIZERS = {
    "adamw": lambda p: torch.optim.AdamW(p, 0.01, eps=1e-4),
    "foreach": lambda p: torch.optim.AdamW(p, 0.01, eps=1e-4, foreach=True),
    "fused": lambda p: torch.optim.AdamW(p, 0.01, eps=1e-4, fused=True),
    "adafactor": lambda p: torch.optim.Adafactor(p),
    "lbfgs": lambda p: torch.optim.LBFGS(p, 0.1, max_iter=2),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_takes_the_same_steps(name, pair):
    model, plain = pair
    found, expected = (train(each, OPTIMIZERS[name]).state_dict() for each in pair)
    assert_close(model.state_dict(), plain.state_dict())
    assert_close(found["state"], expected["state"], check_stride=True)


@pytest.mark.parametrize("name", ["adamw", "fused"])
def test_a_compiled_optimizer_step(name, pair):
    for model in pair:
        optimizer = OPTIMIZERS[name]([model.mix.weight])
        step = (
            optimizer.step if model is pair[1] else torch.compile(optimizer.step, backend="eager")
        )
        for _ in range(2):
            loss(model).backward()
            step()
    assert_same(*pair)


def test_an_optimizer_from_before_goes_on():
    plain = Net()
    model = copy.deepcopy(plain)
    running = [train(each, OPTIMIZERS["fused"]) for each in (model, plain)]
    align(model)
    for each, optimizer in zip((model, plain), running, strict=True):
        train(each, lambda _, optimizer=optimizer: optimizer)
    assert_same(model, plain)


def test_checkpoints_go_both_ways(pair):
    model, plain = pair
    model.load_state_dict((other := Net()).state_dict())
    assert_same(model, other)
    torch.save(model.state_dict(), file := io.BytesIO())
    plain.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_same(plain, other)


def test_writing_to_a_state_dict_reaches_the_model(pair):
    """timm's moving averages work this way."""
    for model in pair:
        for entry in model.state_dict().values():
            entry.mul_(0.5)
    assert_same(*pair)


@pytest.mark.parametrize("width", [32, 36])
def test_safetensors_saves_and_loads_a_tied_odd_vocabulary(width, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    models = [nn.Sequential(nn.Embedding(131, width), nn.Linear(width, 131)) for _ in range(2)]
    for model in models:
        model[1].weight = model[0].weight
        align(model)
    safetensors.save_model(models[0], tmp_path / "a")
    safetensors.load_model(models[1], tmp_path / "a")
    assert_same(*models)
    assert list(safetensors.load_file(tmp_path / "a")) == ["0.weight", "1.bias"]


def saved_whole(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        saved_whole,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.bfloat16().float(),
        lambda model: model.share_memory(),
        lambda model: model.to("cpu"),
    ],
    ids=["deepcopy", "save", "pickle", "round trip", "shared", "no change"],
)
def test_it_stays_aligned_and_tied(change, pair):
    model, plain = map(change, pair)
    assert_same(model, plain)
    assert (odd_matmuls(model), model.head.weight is model.embed.weight) == ([], True)


def test_a_copy_has_its_own_weights_and_a_dropped_model_is_freed_at_once(pair):
    other = copy.deepcopy(pair[0])
    nn.init.zeros_(other.mix.weight)
    assert_same(*pair)
    weight = weakref.ref(other.mix.weight)
    gc.disable()
    try:
        del other
        assert weight() is None
    finally:
        gc.enable()


def test_a_model_on_the_meta_device_is_filled_later():
    with torch.device("meta"):
        model = Net()
    assert len(align(model).changed) == 4
    model.to_empty(device="cpu")
    model.head.weight = model.embed.weight  # to_empty unties any model
    model.load_state_dict((plain := Net()).state_dict())
    assert_same(model, plain)
    assert odd_matmuls(model) == []


def test_hooks_see_what_they_saw():
    plain, seen = Net(), []
    plain.mix.register_forward_pre_hook(lambda _, args: args[0] * 2)
    plain.mix.register_forward_hook(lambda _, args, output: output.add_(args[0].sum()))
    plain.down.register_full_backward_hook(lambda _, into, out: seen.append((into, out)))
    model = copy.deepcopy(plain)
    for each in (model, plain):
        each.mix.weight.register_hook(lambda gradient: gradient / gradient.numel())
    align(model)
    assert_same(model, plain)
    assert_close(*seen)


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x: m(x[0]),
        lambda m, x: m(x[:0]),
        lambda m, x: m(x.expand(3, 5, 45)).view(-1),
        lambda m, x: m.requires_grad_(False)(x).requires_grad,
        lambda m, x: torch.inference_mode()(m)(x),
        lambda m, x: torch.autocast("cpu")(m)(x),
        lambda m, x: torch.vmap(m)(x),
        lambda m, x: torch.func.jacfwd(m)(x),
        lambda m, x: torch.func.functional_call(m, {"weight": m.weight * 2}, x),
        lambda m, x: torch.autograd.grad(checkpoint(m, x, use_reentrant=False).sum(), m.weight),
        lambda m, x: torch.autograd.grad(
            torch.autograd.grad(m(x).sin().sum(), m.weight, create_graph=True)[0].norm(), m.weight
        ),
        lambda m, x: torch.fx.symbolic_trace(nn.Sequential(m))(x),
        lambda m, x: torch.export.export(m, (x,)).module()(x),
        lambda m, x: torch.export.export(m, (x,), strict=True).module()(x),
        lambda m, x: parametrizations.weight_norm(m)(x),
        lambda m, x: prune.l1_unstructured(m, "bias", 0.5)(x),
    ],
)
def test_other_ways_to_use_a_layer(use, pair):
    x = torch.randn(5, 45)
    assert_close(*(use(each.mix, x) for each in pair))


def test_compiled_it_is_one_graph_that_follows_updates(pair):
    model, plain = pair
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same(model, plain, compiled)
    for each in pair:
        train(each, lambda p: torch.optim.SGD(p, 0.1))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(model, plain, compiled)


def test_compiled_blocks_share_code_and_not_weights(pair):
    other = Net()
    aligned = copy.deepcopy(other)
    align(aligned)
    assert_same(*pair, torch.compile(pair[0], backend="aot_eager"))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(aligned, other, torch.compile(aligned, backend="aot_eager"))


def test_a_compiled_functional_call_uses_the_weights_that_it_is_given(pair):
    weights = {"up.weight": torch.randn(45, 32), "mix.bias": torch.randn(21)}
    call = torch.compile(torch.func.functional_call, backend="aot_eager")
    assert_close(call(pair[0], weights, IDS), torch.func.functional_call(pair[1], weights, IDS))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "replace",
    [
        lambda m: setattr(m.up.weight, "data", m.up.weight.data * 2),
        lambda m: setattr(m.mix, "weight", nn.Parameter(m.mix.weight * 2)),
        lambda m: m.up.load_state_dict(
            {"weight": m.up.weight * 2, "bias": -m.up.bias}, assign=True
        ),
    ],
    ids=["data", "parameter", "assign"],
)
def test_a_replaced_weight_is_used_and_stays_aligned(replace, compiled, pair):
    model, plain = pair
    call = torch.compile(model, backend="eager", fullgraph=True) if compiled else model
    assert_same(model, plain, call)
    for each in pair:
        replace(each)
    assert_same(model, plain, call)
    assert odd_matmuls(model) == []


def test_a_replaced_bias_is_used(pair):
    compiled = torch.compile(pair[0], backend="eager")
    compiled(IDS)
    for each in pair:
        each.up.bias.data = torch.ones(45)
    assert_same(*pair, compiled)
    assert_same(*pair)


def with_attributes(attributes):
    layer = object.__new__(nn.Linear)
    layer.__dict__ = attributes
    return layer


SHALLOW_COPIES = {
    "copy": copy.copy,
    "DataParallel": lambda layer: layer._replicate_for_data_parallel(),
    "__dict__.copy": lambda layer: with_attributes(vars(layer).copy()),
    "__dict__ unpacked": lambda layer: with_attributes({**vars(layer)}),
    "__dict__.items": lambda layer: with_attributes(dict(vars(layer).items())),
    "copy of __dict__": lambda layer: with_attributes(copy.copy(vars(layer))),
}


@pytest.mark.parametrize("way", SHALLOW_COPIES)
def test_a_shallow_copy_uses_its_own_weights(way, pair):
    x, weight = torch.randn(5, 45), nn.Parameter(torch.randn(21, 45))
    other = SHALLOW_COPIES[way](pair[0].mix)
    other._parameters = {"weight": weight, "bias": None}
    assert_close(other(x), x @ weight.T)
    assert_same(*pair)
    assert odd_matmuls(pair[0]) == []


def test_a_restored_snapshot_stays_aligned(pair):
    snapshot = Snapshot(pair[0], (), {})
    pair[0].eval()
    snapshot.restore()
    assert (pair[0].mix.training, odd_matmuls(pair[0])) == (True, [])


def test_a_library_that_patches_the_class_has_its_forward_run(pair, monkeypatch):
    """Some LoRA loaders work this way."""
    stock = nn.Linear.forward
    doubled = functools.wraps(stock)(lambda layer, x: 2 * stock(layer, x))
    monkeypatch.setattr(nn.Linear, "forward", doubled)
    assert_same(*pair)
    assert_same(copy.deepcopy(pair[0]), pair[1])
    assert set(align(Net()).left.values()) == {"it has a forward of its own"}


@pytest.mark.parametrize("size", [(45,), (5, 45), (2, 5, 45)], ids=str)
@pytest.mark.parametrize("grad", [False, True])
def test_an_output_is_no_view(size, grad, pair):
    """`fully_shard` loses its backward hook if a returned view is changed in place."""
    with torch.set_grad_enabled(grad):
        assert not pair[0].mix(torch.randn(size))._is_view()


def test_vmap_over_the_bias_alone(pair):
    def with_bias(layer, bias):
        return torch.func.functional_call(layer, {"bias": bias}, torch.ones(3, 32))

    biases = torch.randn(2, 45)
    with torch.no_grad():
        assert_close(*(torch.vmap(with_bias, (None, 0))(each.up, biases) for each in pair))


def test_a_model_that_was_compiled_before_is_traced_again():
    model, ids = Net().requires_grad_(False), IDS.repeat(1, 5)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    expected = compiled(ids)
    align(model, contiguous=False)
    assert not compiled(ids).is_contiguous()
    assert_close(compiled(ids), expected)


def test_a_layer_that_gets_another_class_runs_its_new_forward(pair):
    for model in pair:
        model.mix.__class__ = Doubling
    assert_same(*pair)


def test_a_weight_that_becomes_a_tensor_subclass_is_warned_of(pair):
    layer, x = pair[0].mix, torch.randn(5, 45)
    layer.weight = nn.Parameter(TwoTensor(layer.weight.detach(), layer.weight.detach().clone()))
    with pytest.warns(AlignWarning, match="is now a TwoTensor"):
        assert_close(layer(x).a, pair[1].mix(x))


def test_a_compiled_step_that_first_clamps_the_weights(pair):
    def step(model):
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.clamp_(-0.1, 0.1)
        return model(IDS)

    assert_close(torch.compile(step, backend="aot_eager", fullgraph=True)(pair[0]), step(pair[1]))


def test_autocast_keeps_no_cast_of_a_frozen_weight(pair):
    other, outputs = Net().state_dict(), []
    for model in pair:
        with torch.no_grad(), torch.autocast("cpu"):
            model.requires_grad_(False)(IDS)
            model.load_state_dict(other)
            outputs.append(model(IDS))
    assert_close(*outputs, atol=0.05, rtol=0.02)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_output_keeps_its_gaps_only_if_asked_to(compiled, pair):
    (model, plain), ids = pair, IDS.repeat(1, 5)
    call = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    with torch.no_grad():
        assert call(ids).is_contiguous()
        align(model.head, contiguous=False)
        align(model)
        assert call(ids).stride() == (40 * 144, 144, 1)
        assert_close(call(ids), plain(ids))
        assert_close(loss(call), loss(plain))
    assert_same(model, plain, call)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.asked = nn.Linear(8, 45), nn.Linear(45, 8)
        self.experts = nn.Parameter(torch.ones(4, 8, 45))

    def forward(self, x):
        assert isinstance(self.asked.weight, torch.Tensor)
        return self.asked(self.project(x).to(self.asked.weight.dtype))

    def project(self, x):
        return torch.stack([row @ self.read.weight.T for row in x])


def test_a_weight_that_the_model_reads_is_left():
    result = align(Reader())
    assert list(result.changed) == ["asked"]
    assert result.left == {
        "experts": "Reader reads it directly",
        "read": "Reader.project reads its weight directly",
    }


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def changed(**attributes):
    layer = nn.Linear(8, 45)
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


LEFT = {
    "parametrised": lambda: parametrizations.weight_norm(changed()),
    "pruned": lambda: prune.identity(changed(), "weight"),
    "forward of its own": lambda: Doubling(8, 45),
    "has a forward": lambda: changed(forward=torch.sin),
    "quantised": lambda: changed(weight=nn.Parameter(torch.ones(45, 8, dtype=torch.int8), False)),
    "not yet made": lambda: nn.LazyLinear(45),
    "may be sharded": lambda: changed(weight=nn.Parameter(torch.ones(180))),
    "MultiheadAttention.forward reads": lambda: nn.MultiheadAttention(12, 2),
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_is_not_safe_is_left_with_the_reason(reason):
    model = LEFT[reason]()
    kinds = list(map(type, model.modules()))
    result = align(model)
    assert (result.changed, list(map(type, model.modules()))) == ({}, kinds)
    assert reason in str(result)


@pytest.mark.filterwarnings("ignore::pytest_padmm.PlanWarning")
def test_with_a_plan_only_its_layers_change(tmp_path):
    nt, tn = ("contiguous", "transposed"), ("transposed", "contiguous")
    entries = {
        Signature((131, 512, 32), "bfloat16", tn): Treatment((5, 0, 0)),  # the head's gradient
        Signature((512, 32, 45), "bfloat16", nt): Treatment((0, 0, 0), form="transposed"),
        Signature((511, 45, 21), "bfloat16", nt): Treatment((1, 0, 0)),  # only the tokens
        Signature((512, 21, 32), "bfloat16", nt): Treatment((0, 0, 0)),
    }
    plan_file.write(tmp_path / "plan.json", plan_file.of(entries, "A GPU", "2.11.0"))
    result = align(Net(), tmp_path / "plan.json")
    assert list(result.changed) == ["up", "head"]
    assert result.left == dict.fromkeys(["mix", "down"], "the plan changes none of its matmuls")


def test_quantizable_layers_keep_their_hooks_and_have_the_sizes_that_fp8_and_int8_need():
    plain = nn.Sequential(nn.Linear(32, 1368), nn.ReLU(), nn.Linear(1368, 24), nn.Linear(24, 32))
    plain[0].register_forward_hook(lambda layer, args, output: output + layer.bias[0])
    plain[2].register_forward_pre_hook(lambda layer, args: args[0] * 2)
    model, x = copy.deepcopy(plain), torch.randn(5, 32)
    assert align(model).changed == {}
    assert len(align(model, quantizable=True).changed) == 3
    shapes = [each.weight.shape for each in model.modules() if type(each) is nn.Linear]
    assert shapes == [(1408, 32), (32, 1408), (32, 32)]
    assert_close(model(x), plain(x), check_stride=True)
    assert str(align(model, quantizable=True)) == "0 changed, 0 left"


def test_an_aligned_layer_can_still_be_made_quantizable(pair):
    assert len(align(pair[0], quantizable=True).changed) == 4
    assert_close(copy.deepcopy(pair[0])(IDS), pair[1](IDS))
