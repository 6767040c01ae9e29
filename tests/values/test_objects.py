"""Whatever a model takes or returns is compared, and is left as the check found it."""

import copy
import dataclasses
import types

import pytest
import torch

from pytest_padmm import assert_matches
from pytest_padmm.values.snapshot import Snapshot

pytestmark = pytest.mark.padmm(targets=["cpu"])


@dataclasses.dataclass(frozen=True, slots=True)
class Result:
    logits: torch.Tensor
    total: float
    rows: int


@pytest.fixture
def operands(strided):
    return strided((16, 45)), strided((45, 30))


def described(a, b):
    return Result(y := a @ b, y.sum().item(), len(y))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda r: {"logits": r.logits * 1.01}, "output.logits is wrong"),
        (lambda r: {"total": r.total * 1.01}, "output.total is wrong"),
        (lambda r: {"rows": 15}, "output.rows is 15"),
    ],
)
def test_a_dataclass_with_python_numbers(change, words, operands):
    right = described(*operands)
    rounded = dataclasses.replace(right, total=right.logits.flip(0, 1).double().sum().item())
    assert rounded.total != right.total
    assert_matches(rounded, described, *operands)
    with pytest.raises(AssertionError, match=words):
        assert_matches(dataclasses.replace(right, **change(right)), described, *operands)


def test_an_object_that_cannot_be_compared_does_not_pass(operands):
    with pytest.raises(AssertionError, match=r"output\[1\] is a object, which cannot be compared"):
        assert_matches((operands[0], object()), lambda a: (a, object()), operands[0])


def test_outputs_must_share_memory_as_eagers_do(inductor, operands):
    def apart(a, b):
        return (y := a @ b), y.clone()

    run = inductor(lambda a, b: ((y := a @ b), y[:]), *operands)
    run.assert_matches_eager(check_stride=True)
    run.assert_matches_eager(reference=apart)
    with pytest.raises(AssertionError, match=r"output\[0\] and output\[1\] share memory, and"):
        run.assert_matches_eager(check_stride=True, reference=apart)


def test_an_output_must_share_memory_with_an_input_as_eagers_does(inductor, operands):
    run = inductor(lambda a, b: (a @ b, a.t()), *operands)
    run.assert_matches_eager(check_stride=True)
    with pytest.raises(AssertionError, match=r"output\[1\] and the input args\[0\] share memory"):
        run.assert_matches_eager(check_stride=True, reference=lambda a, b: (a @ b, a.clone().t()))


def test_a_cache_that_grows_is_compared_and_put_back(inductor, operands):
    def step(a, b, cache, scale=1):
        cache.keys = torch.cat([cache.keys, a @ b * scale])
        cache.steps += 1
        return cache.keys[:1].t()

    cache = types.SimpleNamespace(keys=torch.ones(2, 30), steps=0)
    run = inductor(step, *operands, cache)
    keys = cache.keys
    run.assert_matches_eager()
    with pytest.raises(AssertionError, match=r"^the input args\[2\].keys is wrong"):
        run.assert_matches_eager(reference=lambda *args: step(*args, scale=2))
    assert cache.keys is keys
    assert (keys.shape, keys.dtype, cache.steps) == ((18, 30), torch.float32, 1)


@pytest.mark.parametrize("kind", ["DynamicCache", "StaticCache"])
@pytest.mark.filterwarnings("ignore:.*past_key_values")  # which newer releases call `cache`
def test_a_decode_step_leaves_the_cache_of_transformers_alone(kind):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=31, num_hidden_layers=1, **sizes)
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.arange(6)[None]
    options = {"max_cache_len": 8} if kind == "StaticCache" else {}
    cache = getattr(transformers, kind)(config=config, **options)

    @torch.no_grad()
    def step(ids, cache):
        return model(input_ids=ids, past_key_values=cache, use_cache=True)

    step(ids[:, :5], cache)
    keys, values = cache.layers[0].keys, cache.layers[0].keys.clone()
    output = step(ids[:, 5:], copy.deepcopy(cache))
    assert_matches(output, step, ids[:, 5:], cache)
    output.past_key_values.layers[0].values[:, :, 5] *= 1.01
    with pytest.raises(AssertionError, match=r"^output\S+.layers\[0\].values is wrong"):
        assert_matches(output, step, ids[:, 5:], cache)
    assert cache.layers[0].keys is keys
    assert torch.equal(keys, values)
    assert cache.get_seq_length() == 5


def test_a_leaf_that_the_call_makes_is_no_input(strided, inductor):
    a, b = strided((16, 48)), strided((48, 32), requires_grad=True)
    fresh = torch.compiler.disable(lambda a: a.clone().requires_grad_())
    run = inductor(lambda a, b: fresh(a) @ b, a, b, backward=True)
    run.assert_matches_eager()
    with pytest.raises(AssertionError, match=r"gradient of args\[1\] is there, but not in eager"):
        run.assert_matches_eager(reference=lambda a, b: fresh(a) @ b.detach())


def test_an_optimizer_is_put_back(operands):
    layer = torch.nn.Linear(45, 3)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9)

    def step(a):
        (loss := layer(a).square().mean()).backward()
        optimizer.step()
        return loss.detach()

    weight = layer.weight.detach().clone()
    assert_matches(layer(operands[0]).square().mean().detach(), step, operands[0])
    assert torch.equal(layer.weight, weight)
    assert (layer.weight.grad, optimizer.state) == (None, {})


def test_a_meta_tensor_is_listed_but_neither_copied_nor_compared():
    layer, x = torch.nn.Linear(2**20, 2**20, device="meta"), torch.zeros(3)
    start = Snapshot(layer, (x,), {})
    assert list(start.tensors) == ["args[0]", "weight", "bias"]
    assert start.value("weight") is layer.weight
    x += 1
    assert list(start.changed()) == ["args[0]"]
    start.restore()
    assert not x.any()


def test_a_lazy_module_must_have_been_called(inductor, strided):
    layer, x = torch.nn.LazyLinear(8), strided((8, 8))
    with pytest.raises(ValueError, match=r"^weight had no values .* call a lazy module once"):
        inductor(layer, x)
    inductor(layer, x).assert_matches_eager()


def test_a_freed_storage_is_not_read(inductor, strided):
    model = torch.nn.Linear(8, 8, device=strided.device)
    model.spare = torch.nn.Parameter(torch.ones(4096, 4096, device=strided.device))
    model.spare.untyped_storage().resize_(0)
    run = inductor(model, strided((8, 8)), backward=True)
    run.assert_matches_eager()
    assert model.spare.untyped_storage().nbytes() == 0


def test_a_storage_that_a_call_frees_is_put_back():
    tensor = torch.ones(4096, 4096)
    start = Snapshot(print, (tensor,), {})
    tensor.untyped_storage().resize_(0)
    assert start.changed() == {}
    with start.rewound():
        assert tensor.all()
    assert tensor.untyped_storage().nbytes() == 0
    start.restore()
    assert tensor.all()
