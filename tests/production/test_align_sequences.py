"""Random sequences of what people do to a model give the same results with `align` as without."""

import copy
import io
import pickle
import random

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from forced_padding import forced_padding
from torch import nn
from torch.testing import assert_close

from pytest_padmm import align
from pytest_padmm.production.alignment import aligned_forward

CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def new_model():
    """An odd N, an odd K and N, an odd K, and a tied head."""
    sizes = [(16, 13), (13, 11), (11, 64), (64, 16), (16, 75)]
    layers = [each for size in sizes for each in (nn.Linear(*size), nn.Tanh())]
    model = nn.Sequential(nn.Embedding(75, 16), *layers[:-1])
    model[-1].weight = model[0].weight
    return model


def loss(model):
    ids = torch.randint(75, (random.choice([1, 3, 80]),))
    return nn.functional.cross_entropy(model(ids), ids)


def trainable(model):
    return [each for each in model.parameters() if each.requires_grad]


def saved(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


# Each action changes the model in place, or returns the model that takes its place.


def train(model):
    if parameters := trainable(model):
        way = random.choice([{"fused": True}, {"foreach": True}, {}])
        optimizer = torch.optim.AdamW(parameters, 0.01, eps=1e-2, **way)
        for _ in range(2):
            optimizer.zero_grad()
            loss(model).backward()
            optimizer.step()
        optimizer.zero_grad()


def train_through_detached_tensors(model):
    if parameters := trainable(model):
        kept = [each.detach() for each in parameters]
        for tensor, gradient in zip(
            kept, torch.autograd.grad(loss(model), parameters), strict=True
        ):
            tensor.sub_(gradient, alpha=0.1)


def load(model):
    model.load_state_dict(new_model().state_dict(), assign=random.random() < 0.5)


def load_into_a_plain_model_and_train(model):
    other = new_model()
    other.load_state_dict(saved(model.state_dict()), assign=True)
    train(other)
    model.load_state_dict(other.state_dict())


def save_whole(model):
    return random.choice([saved, lambda each: pickle.loads(pickle.dumps(each))])(model)


def convert(model):
    model.to(torch.float64).float()


def copy_model(model):
    return random.choice([copy.deepcopy, lambda each: nn.Sequential(*map(copy.copy, each))])(model)


def freeze(model):
    for parameter in model.parameters():
        parameter.requires_grad = random.random() < 0.5


def unfreeze(model):
    model.requires_grad_(True)


def initialise(model):
    model.apply(lambda each: type(each) is nn.Linear and nn.init.kaiming_normal_(each.weight))


def write_flat(model):
    for parameter in model.parameters():
        parameter.data.flatten()[:50] = random.random() / 10


def write_as_a_vector(model):
    vector = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(vector.detach() * 0.9, model.parameters())


def save_model(model):
    """Has the name of safetensors' saver, and writes."""
    for entry in model.state_dict().values():
        entry.mul_(0.9)


def share_memory(model):
    entries = model.state_dict()
    model.share_memory()
    for entry in entries.values():
        entry.add_(0.01)


def broadcast(model):
    for parameter in model.parameters():
        parameter.data.add_(dist.get_rank())
        dist.broadcast(parameter.data, 0)


def train_with_ddp(model):
    if trainable(model):
        train(nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True))


def train_sharded(model):
    from torch.distributed.fsdp import fully_shard

    mesh, sharded = dist.init_device_mesh("cpu", (2,)), copy.deepcopy(model).requires_grad_(True)
    for module in (sharded[3], sharded[5], sharded):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(sharded.parameters(), 0.1)
    loss(sharded).backward()
    optimizer.step()
    model.load_state_dict({key: x.full_tensor() for key, x in sharded.state_dict().items()})


ACTIONS = [
    *(train, train_through_detached_tensors, load, load_into_a_plain_model_and_train, save_whole),
    *(convert, copy_model, freeze, unfreeze, initialise, write_flat, write_as_a_vector),
    *(save_model, share_memory),
]
DISTRIBUTED_ACTIONS = [broadcast, train_with_ddp, train_sharded]


def seeded(seed, action, model):
    random.seed(seed)
    torch.manual_seed(seed)
    return action(model)


def check_sequence(seed, actions, length=12):
    draw = random.Random(seed)
    plain, model = (seeded(seed, lambda _: new_model(), None) for _ in range(2))
    align(model, contiguous=seed % 2 == 0)
    done = []
    for action in draw.choices(actions, k=length):
        done.append(action.__name__)
        step = draw.getrandbits(32)
        plain, model = (seeded(step, action, each) or each for each in (plain, model))

        def message(text):
            return f"after {done}: {text}"

        assert_close(
            model.state_dict(), plain.state_dict(), check_stride=True, msg=message, **CLOSE
        )
        with torch.no_grad():
            assert_close(seeded(step, loss, model), seeded(step, loss, plain), msg=message, **CLOSE)
        assert align(model).changed == {}, done


@pytest.fixture
def forms_used(always_padding, monkeypatch):
    used, real = set(), aligned_forward.padded_linear
    monkeypatch.setattr(
        aligned_forward, "padded_linear", lambda form, *args: used.add(form) or real(form, *args)
    )
    state = random.getstate()
    yield used
    random.setstate(state)


def test_random_sequences(forms_used):
    for seed in range(30):
        check_sequence(seed, ACTIONS)
    assert forms_used == {"padded", "transposed", "folded"}


def test_a_cached_weight_would_be_caught(forms_used, monkeypatch):
    cache, real = {}, aligned_forward.padded_linear

    def stale(form, rows, weight, *args):
        if not torch.is_grad_enabled():
            weight = cache.setdefault(weight.shape, weight.clone())
        return real(form, rows, weight, *args)

    monkeypatch.setattr(aligned_forward, "padded_linear", stale)
    with pytest.raises(AssertionError, match="after"):
        check_sequence(0, ACTIONS)


def in_one_of_two_processes(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    with forced_padding():
        for seed in range(6):
            check_sequence(seed, ACTIONS + 4 * DISTRIBUTED_ACTIONS, length=8)
    dist.destroy_process_group()


@pytest.mark.skipif(not dist.is_available(), reason="needs torch.distributed")
def test_random_sequences_in_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    torch.multiprocessing.spawn(in_one_of_two_processes, (tmp_path,), nprocs=2)
