"""Sizes that depend on values: real ones, those that follow from constants, and guesses."""

import inspect
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

from pytest_padmm.compile.targets import unmet_need
from pytest_padmm.simulate import interpreter
from pytest_padmm.simulate.memory import Memory

pytestmark = [
    pytest.mark.padmm(targets=["sm_90"]),
    pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton"),
]
TOKENS, WIDTH, EXPERTS, TOP = 96, 24, 8, 2
SHARE = TOKENS * TOP // EXPERTS
LARGE = 1 << 19  # more elements than are computed at once


def unknown(*shape, dtype=torch.float32):
    """Return a tensor of the simulated GPU that has no values."""
    return torch.empty(LARGE + torch.Size(shape).numel(), dtype=dtype, device="cuda")[LARGE:].view(
        shape
    )


def rows(run):
    """Return the rows of each forward matmul that is as wide as the tokens."""
    matmuls = (k for k in run.cost.kernels if k.kind == "matmul" and k.phase == "forward")
    return [each.shape[1] for each in matmuls if each.shape[2:] == (WIDTH, WIDTH)]


def guesses(run):
    return [each for each in run.cost.caveats if "depends on values" in each]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return (
        f"{__name__.rpartition('.')[2]}.py:{first + [text in each for each in lines].index(True)} "
    )


SELECTIONS = {
    "index": lambda h, labels: h[labels != -100],
    "negated": lambda h, labels: h[~(labels == -100)],
    "nonzero": lambda h, labels: h[(labels > 0).nonzero()[:, 0]],
    "masked_select": lambda h, labels: h.masked_select(labels[:, None] > 0).view(-1, WIDTH),
    "unique": lambda h, labels: h[labels.unique()],
    "repeat_interleave": lambda h, labels: h.repeat_interleave(labels, 0),
    "count": lambda h, labels: h[: int((labels != -100).float().sum())],
    "attention mask": lambda h, labels: h[: labels.sum().item()],
    "any": lambda h, labels: h if (labels == 7).any() else h[:0],
    "one element": lambda h, labels: h if (labels == 7)[3] else h[:0],
    "no NaN": lambda h, labels: h[:0] if h.isnan().any() or not h.isfinite().all() else h,
    "NaNs": lambda h, labels: h[h.isnan().any(1)],
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_a_selection_by_unknown_values_keeps_everything(select, gpu_step):
    h, weight, labels = unknown(TOKENS, WIDTH), unknown(WIDTH, WIDTH), unknown(TOKENS, dtype=int)
    run = gpu_step(lambda: select(h, labels) @ weight)
    assert rows(run) == [TOKENS]
    assert guesses(run)
    assert all(line_of(select, "lambda") in each for each in guesses(run))


def by_where(x, scores, weights):
    chosen = scores.topk(TOP).indices
    return [x[torch.where(chosen == e)[0]] @ weights[e] for e in range(EXPERTS)]


def by_one_hot(x, scores, weights):
    chosen = F.one_hot(scores.softmax(-1).topk(TOP).indices, EXPERTS).permute(2, 1, 0)
    hit = (chosen.sum((1, 2)) > 0).nonzero()
    return [x[torch.where(chosen[e[0]])[1]] @ weights[e[0]] for e in hit]


def by_split(x, scores, weights):
    chosen = scores.topk(TOP).indices.flatten()
    counts = chosen.bincount(minlength=EXPERTS).tolist()
    parts = x[chosen.argsort() // TOP].split(counts)
    return [part @ weights[e] for e, part in enumerate(parts)]


def by_gates(x, scores, weights):
    best, chosen = scores.topk(TOP)
    gates = torch.zeros_like(scores).scatter(1, chosen, best.softmax(1))
    return [x[gates[:, e] > 0] @ weights[e] for e in range(EXPERTS) if gates[:, e].any()]


def by_sort(x, scores, weights):
    chosen = scores.argsort(descending=True)[:, :TOP].masked_fill(x[:, :1] > 9, -1)
    counts = torch.histc(chosen.float(), EXPERTS, 0, EXPERTS - 1).int()
    return [x[:n] @ weights[e] for e, n in enumerate(counts.tolist())]


def by_rounds(x, scores, weights):
    first = F.one_hot(scores.argmax(1), EXPERTS).bool()
    second = F.one_hot(scores.masked_fill(first, -torch.inf).argmax(1), EXPERTS).bool()
    return [x[(first | second)[:, e]] @ weights[e] for e in range(EXPERTS)]


@pytest.mark.parametrize("experts", [by_where, by_one_hot, by_split, by_gates, by_sort, by_rounds])
def test_tokens_are_shared_evenly_among_experts(experts, gpu_step):
    x, scores = unknown(TOKENS, WIDTH), unknown(TOKENS, EXPERTS)
    run = gpu_step(experts, x, scores, unknown(EXPERTS, WIDTH, WIDTH))
    assert rows(run) == [SHARE] * EXPERTS
    assert any("evenly" in each for each in guesses(run))


def test_one_token_reaches_only_its_own_experts(gpu_step):
    weights = unknown(EXPERTS, WIDTH, WIDTH)
    assert rows(gpu_step(by_one_hot, unknown(1, WIDTH), unknown(1, EXPERTS), weights)) == [1] * TOP


def test_given_experts_are_counted_evenly(gpu_step):
    x, weight = unknown(TOKENS, WIDTH), unknown(WIDTH, WIDTH)
    chosen = unknown(TOKENS, dtype=int)
    run = gpu_step(lambda: [p @ weight for p in x.split(chosen.bincount(minlength=4).tolist())])
    assert rows(run) == [TOKENS // 4] * 4


def test_shares_pass_from_a_graph_to_the_code_after_its_break(inductor):
    with torch.device("meta"):
        x, router = torch.empty(TOKENS, WIDTH), torch.empty(WIDTH, EXPERTS)
        weights = torch.empty(EXPERTS, WIDTH, WIDTH, requires_grad=True)
    loop = torch.compiler.disable(
        lambda x, masks: sum((x[mask] @ weights[e]).sum() for e, mask in enumerate(masks))
    )

    def step(x):
        return loop(x, F.one_hot((x @ router).topk(TOP).indices, EXPERTS).sum(1).T > 0)

    run = inductor(step, x, backward=True)
    assert rows(run) == [SHARE] * EXPERTS
    assert len(guesses(run)) == 1


def masked_head(h, labels, weight):
    return (h[labels != -100] @ weight).sum()


@pytest.mark.parametrize(
    ("device", "labels_device", "expected"),
    [("meta", "meta", 10_000), ("meta", "cpu", 2500), ("cpu", "cpu", 2500)],
)
def test_a_size_within_a_graph(device, labels_device, expected, inductor):
    h = torch.zeros(10_000, WIDTH, device=device)
    weight = torch.zeros(WIDTH, WIDTH, device=device, requires_grad=True)
    labels = torch.tensor([1, -100, -100, -100] * 2500, device=labels_device)
    run = inductor(masked_head, h, labels, weight, fullgraph=True, backward=True)
    assert [k.flops for k in run.cost.kernels if k.kind == "matmul"] == [
        2 * expected * WIDTH**2
    ] * 2
    lines = [line_of(masked_head, "return") in each for each in guesses(run)]
    assert lines == ([True] if labels_device == "meta" else [])


def test_a_size_that_no_simulation_found_is_its_bound(inductor, monkeypatch):
    monkeypatch.setattr(interpreter, "_symbol_values", lambda *_: {})  # as on a real GPU
    h, labels = torch.zeros(10_000, WIDTH), torch.full((10_000,), -100)
    run = inductor(masked_head, h, labels, torch.zeros(WIDTH, WIDTH), fullgraph=True)
    assert rows(run) == [10_000]
    assert [line_of(masked_head, "return") in each for each in guesses(run)] == [True]


def test_large_constants_and_real_values_are_computed_when_read(gpu_step):
    h, weight = unknown(LARGE, WIDTH), unknown(WIDTH, WIDTH)
    on_host = torch.arange(LARGE)
    labels, causal = on_host.cuda(), torch.ones(1024, 1024, device="cuda").tril()
    on_host.zero_()
    labels[100:] = -100
    before = labels != -100
    labels.fill_(-100)
    run = gpu_step(lambda: [h[before] @ weight, h[: int(causal[:3].sum())] @ weight])
    assert rows(run) == [100, 6]
    assert not guesses(run)


def test_constants_are_forgotten_once_unknown_values_are_written(gpu_step):
    h, weight = unknown(LARGE, WIDTH), unknown(WIDTH, WIDTH)
    total = torch.zeros(LARGE, device="cuda")
    total[:5] += h[:5, 0]
    assert rows(gpu_step(lambda: h[total > 0] @ weight)) == [LARGE]


def test_a_loop_on_a_mask_ends_and_a_check_of_one_passes(gpu_step):
    def step(h, weight):
        is_wrong = (h > 1e4).any().item()
        if is_wrong:
            raise ValueError
        if (h < 0).any():
            raise ValueError
        while (h > 1).any():
            h = h @ weight
        while True:
            if not (h > 1).any():
                break
            h = h @ weight

    run = gpu_step(step, unknown(TOKENS, WIDTH), unknown(WIDTH, WIDTH))
    assert rows(run) == [TOKENS] * 2
    assert any(f"{line_of(step, 'while (h')}to run once" in each for each in guesses(run))


def test_a_check_within_torch_passes(gpu_step):
    def step(h, weight):
        return torch.distributions.Normal(h, h.exp()).rsample() @ weight

    assert rows(gpu_step(step, unknown(TOKENS, WIDTH), unknown(WIDTH, WIDTH))) == [TOKENS]


@pytest.mark.parametrize("read", [torch.Tensor.tolist, list])
def test_unknown_offsets_split_a_tensor_evenly(read, gpu_step):
    def step(h, offsets, weight):
        parts = [h[start:end] @ weight for start, end in itertools.pairwise(read(offsets))]
        torch.cat(parts).sum().backward()

    h, offsets = unknown(TOKENS, WIDTH).requires_grad_(), unknown(5, dtype=torch.int32).clone()
    run = gpu_step(step, h, offsets, unknown(WIDTH, WIDTH))
    assert rows(run) == [TOKENS // 4] * 4
    assert any("split the tensor evenly" in each for each in guesses(run))


def test_a_mask_of_the_wrong_shape_is_refused(gpu_step):
    with pytest.raises(IndexError, match="does not fit"):
        unknown(4, 4)[unknown(5, dtype=torch.bool)]


def test_the_eager_experts_of_transformers(gpu_step):
    transformers = pytest.importorskip("transformers")
    config = transformers.MixtralConfig(
        hidden_size=1024, intermediate_size=512, vocab_size=1000,
        num_hidden_layers=1, num_attention_heads=8, num_key_value_heads=8,
        num_local_experts=EXPERTS, num_experts_per_tok=TOP,
        experts_implementation="eager",
    )  # fmt: skip
    with torch.device("cuda"):
        model = transformers.MixtralForCausalLM(config)
        ids = torch.randint(1000, (1, TOKENS))
    run = gpu_step(lambda: model(ids, labels=ids).loss.backward())
    matmuls = [k for k in run.cost.kernels if k.kind == "matmul" and k.module.endswith("experts")]
    assert sum(each.flops for each in matmuls) == 3 * 2 * TOKENS * TOP * 3 * 1024 * 512
    assert any("evenly" in each and "modeling_" in each for each in guesses(run))


def test_a_script_reports_its_guess(gpu_step, tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch\n"
        "table, head = torch.nn.Embedding(1 << 16, 24).cuda(), torch.nn.Linear(24, 24).cuda()\n"
        "optimizer = torch.optim.SGD(head.parameters())\n"
        "while True:\n"
        "    h = table(torch.arange(96).cuda())\n"
        "    head(h[h[:, 0] > 0]).sum().backward()\n"
        "    optimizer.step()\n"
    )
    run = gpu_step.script(tmp_path / "train.py")
    assert rows(run) == [TOKENS]
    assert ["train.py:6 to keep everything" in each for each in guesses(run)] == [True]


def window(b, h, q, kv):
    return (q >= kv) & (q - kv < 300 + 200 * h)


def assert_same_counts(mask, expected, memory):
    for name in ("kv_num_blocks", "full_kv_num_blocks", "q_num_blocks", "full_q_num_blocks"):
        assert torch.equal(memory.known_values(getattr(mask, name)), getattr(expected, name))


@pytest.mark.parametrize("lengths", [(1024, 1024), (1000, 900), (1, 700)])
def test_a_block_mask_that_was_made_outside_the_simulation(lengths):
    on_meta, real = (create_block_mask(window, 2, 3, *lengths, each) for each in ("meta", "cpu"))
    assert_same_counts(on_meta, real, Memory())


def test_blocks_that_nothing_describes_are_unknown():
    documents = torch.empty(512, dtype=torch.int64, device="meta")
    mask = create_block_mask(
        lambda b, h, q, k: documents[q] == documents[k], 1, 1, 512, 512, "meta"
    )
    assert Memory().known_values(mask.kv_num_blocks) is None
    given = BlockMask.from_kv_blocks(mask.kv_num_blocks.clone(), mask.kv_indices)
    assert Memory().known_values(given.kv_num_blocks) is None


@pytest.mark.parametrize("make", [create_block_mask, torch.compile(create_block_mask)])
def test_a_long_block_mask_of_documents(make, gpu_step):
    documents = torch.arange(16384, device="cuda") // 1024
    mask = make(
        lambda b, h, q, k: (documents[q] == documents[k]) & (q >= k), 1, None, 16384, 16384, "cuda"
    )
    assert mask.kv_num_blocks.tolist() == [[[1] * 128]]
    assert mask.full_kv_num_blocks.tolist() == [[[0, 1, 2, 3, 4, 5, 6, 7] * 16]]
