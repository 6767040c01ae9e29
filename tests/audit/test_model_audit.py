"""Whole models, from a function or from a transformers config, on a simulated GPU."""

import contextlib
import inspect
import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from default_baselines import default_baselines  # noqa: F401

from pytest_padmm import source_lines
from pytest_padmm.audit import auditor
from pytest_padmm.audit.inputs import hf_config, hf_model, hf_steps, layer_cutting, weights
from pytest_padmm.audit.ranking import layer_sizes
from pytest_padmm.cli import main
from pytest_padmm.compile.targets import unmet_need

SIMULATED = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
NET = """
import torch, torch.nn.functional as F
from torch import nn

def mlp(*widths, tokens=4099, device="meta"):
    with torch.device(device):
        layers = [(nn.Linear(512, n), nn.GELU(), nn.Linear(n, 512)) for n in widths]
        model = nn.Sequential(*(each for three in layers for each in three)).bfloat16()
        return model, torch.randn(tokens, 512).bfloat16()

def odd():
    return mlp(1002, 32001, tokens=13)

def head():
    with torch.device("meta"):
        return nn.Linear(768, 50257, bias=False).bfloat16(), torch.randn(8192, 768).bfloat16()

def round():
    return mlp(4304)

def aligned():
    import pytest_padmm
    model, x = mlp(4001, device="cpu")
    pytest_padmm.align(model)
    return model, x

def real():
    global MODEL
    MODEL, x = mlp(1001, device="cpu")
    model = MODEL
    return (lambda x: model(x)), x

def attention():
    def step(odd, plain, keys):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            slow = F.scaled_dot_product_attention(plain, plain, plain)
        fused = F.scaled_dot_product_attention(odd, odd, odd)
        return slow, fused, plain @ keys.mT

    sizes = [(8, 16, 1024, 66), (8, 16, 512, 64), (8, 16, 1001, 64)]
    return step, tuple(torch.empty(each, device="meta").bfloat16() for each in sizes)

def reads_values():
    layer = nn.Linear(8, 5)
    return (lambda x: layer(x).view(int(layer.bias.isfinite().sum()), 4)), torch.randn(4, 8)
"""
LLAMA = {"model_type": "llama", "vocab_size": 32001, "hidden_size": 512, "dtype": "float16"}
LLAMA |= {"intermediate_size": 4304, "num_attention_heads": 8, "num_hidden_layers": 3}


@pytest.fixture
def audit(project):
    project.write(net=NET)

    def run(*words):
        assert main(["audit", *words, "--target=sm_90", "--report=a.json"]) == 0
        return json.loads((project.path / "a.json").read_text())

    return run


@pytest.fixture
def config(tmp_path):
    pytest.importorskip("transformers")

    def write(settings):
        (tmp_path / "config.json").write_text(json.dumps(settings))
        return f"hf:{tmp_path}"

    return write


@SIMULATED
def test_a_meta_model_opens_with_the_answer_and_is_ranked(audit, capsys):
    found = audit("net:odd")
    (step,) = found["steps"]
    assert [each["size"] for each in step["gains"]] == [32001, 1002]
    assert 32001 in found["products"][0]["shape"]
    assert sum(each["time_us"] for each in step["modules"]) == pytest.approx(step["time_us"])
    _, time, gain, code, *_ = capsys.readouterr().out.splitlines()
    assert "estimated for NVIDIA H100" in time
    assert "to gain" in gain
    assert code.startswith("    width = 32064  # wins ")
    assert "pytest_padmm.align(model)" in [each["code"] for each in step["remedies"]]


@SIMULATED
def test_align_is_not_offered_where_it_gains_nothing(audit):
    (step,) = audit("net:head")["steps"]
    assert "pytest_padmm.align(model)" not in [each["code"] for each in step["remedies"]]
    assert any("was tried, and does not make" in note for note in step["notes"])


@SIMULATED
@pytest.mark.parametrize("name", ["round", "aligned"])
def test_an_odd_count_of_tokens_is_nothing_to_gain(name, audit, capsys):
    assert audit(f"net:{name}")["products"]
    assert capsys.readouterr().out.splitlines()[2] == "  nothing to gain"


@SIMULATED
def test_a_backward_pass_with_no_gpu_holds_no_weights_and_computes_nothing(audit):
    found = audit("net:real", "--backward")
    assert {each["phase"] for each in found["products"]} == {"forward", "backward"}
    assert [each["size"] for each in found["steps"][0]["gains"]] == [1001]
    assert all(each.is_meta for each in sys.modules["net"].MODEL.parameters())


@SIMULATED
def test_a_model_that_reads_its_values_keeps_them(audit):
    assert audit("net:reads_values")["products"][0]["shape"] == [4, 8, 5]


@SIMULATED
def test_the_launcher_is_not_the_source_of_a_model_with_no_user_code(audit):
    """This test stands in for the launcher, as the code that calls `main`."""
    assert [each["source"] for each in audit("net:head")["products"]] == [""]
    assert audit("net:reads_values")["products"][0]["source"].startswith("net.py:")


def test_the_launcher_is_not_the_source_of_an_eager_op():
    def launcher():
        caller = inspect.currentframe().f_back
        frames = [(__file__, caller.f_lineno)]
        with source_lines.hide_callers():
            assert source_lines.portable_lines(frames) == []
        assert len(source_lines.portable_lines(frames)) == 1

    launcher()


@SIMULATED
def test_math_attention_and_an_odd_head_are_found_and_an_odd_length_is_not(audit):
    gains = audit("net:attention")["steps"][0]["gains"]
    assert {(each["name"], each.get("size")) for each in gains} == {
        ("math attention", None),
        ("head size", 66),
    }


def test_a_torch_with_no_cuda_ranks_the_matmuls_alone(audit, monkeypatch, capsys):
    monkeypatch.setattr(auditor, "unmet_need", lambda name: "it is not a CUDA build")
    (step,) = audit("net:real")["steps"]
    assert step["gains"][0]["size"] == 1001
    assert "only matmuls count" in step["notes"][0]
    assert main(["audit", "net:odd"]) == 4
    assert "needs a simulated GPU, and it is not a CUDA build" in capsys.readouterr().err


@SIMULATED
def test_a_config_gets_a_prefill_a_decode_step_and_its_shards(audit, config, capsys):
    found = audit(config(LLAMA), "--decode", "--tokens=512", "--batch=8", "--tp=4")
    prefill, decode, shard = found["steps"]
    assert (prefill["name"], decode["name"]) == (
        "prefill of 8x64 tokens",
        "decode step of 8 tokens, each after 64",
    )
    assert [(each["shape"], each["dtype"]) for each in found["products"]] == [
        ([512, 512, 32001], "float16"),
        ([8, 512, 32001], "float16"),
    ]
    codes = [each["code"] for each in decode["remedies"]]
    assert codes == ["pytest_padmm.align(model)", "vocab_size = 32064"]
    assert "intermediate_size = 4352" in [each["code"] for each in shard["remedies"]]
    (down,) = (each for each in found["layers"] if each["name"] == "model.layers.*.mlp.down_proj")
    assert (down["count"], down["shard"], down["refused"]["fp8"]) == (3, [1076, 512], [4352, 512])
    assert "compiled 1 of 3 layers" in capsys.readouterr().out


@SIMULATED
def test_one_layer_counted_costs_what_all_do(audit, config, monkeypatch):
    subject = config(LLAMA | {"vocab_size": 512, "intermediate_size": 2048})
    counted = audit(subject)["steps"][0]["time_us"]
    monkeypatch.setattr(layer_cutting, "cut_layers", lambda model, configs: {})
    assert counted == pytest.approx(audit(subject)["steps"][0]["time_us"], rel=0.05)


@SIMULATED
def test_a_tower_that_text_does_not_reach_is_audited_by_its_sizes(audit, config):
    text = LLAMA | {"vocab_size": 512, "num_hidden_layers": 0}
    vision = {"model_type": "clip_vision_model", "intermediate_size": 3420}
    settings = {"model_type": "llava", "text_config": text, "vision_config": vision}
    prefill, tower = audit(config(settings))["steps"]
    assert "gains" not in prefill
    assert "vision_tower" in tower["name"]
    assert tower["remedies"][0]["code"] == "intermediate_size = 3456"


TINY = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "head_dim": 16}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 6}
WINDOWS = ["sliding_attention"] * 2 + ["full_attention"]
T5 = {"model_type": "t5", "vocab_size": 99, "d_model": 32, "d_ff": 48, "num_layers": 4}


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        (
            TINY | {"model_type": "gemma3_text", "layer_types": WINDOWS * 2, "sliding_window": 4},
            [4, 2],
        ),
        (T5 | {"num_decoder_layers": 2}, [1, 3, 1, 1]),
    ],
    ids=["gemma3", "t5"],
)
def test_each_kind_of_layer_is_kept_and_a_decode_step_can_be_repeated(settings, counts, config):
    """On the CPU, with the random weights that a GPU would get."""
    options = hf_steps.HfOptions(tokens=16, batch=2, dtype="float32", decode=True)
    subject = hf_model.make_subject(config(settings)[3:], options, torch.device("cpu"))
    assert list(subject.repeats.values()) == counts
    with torch.no_grad():
        for step in subject.steps():
            step.output = step.fn(**step.kwargs)
        # A retired name for the cache would end in the model's `**kwargs`.
        assert set(step.kwargs) <= set(inspect.signature(subject.models[0].forward).parameters)
        assert step.output.logits.shape == (2, 1, 99)
        assert step.output.logits.isfinite().all()
        assert step.fn(**step.kwargs).logits.equal(step.output.logits)


@pytest.mark.parametrize(
    ("kind", "counts"),
    [("qwen3_next", [36, 12]), ("llama4_text", [36, 12]), ("jamba", [12, 16, 4])],
)
def test_a_hybrid_stack_is_cut_too(kind, counts, config):
    subject = hf_model.make_subject(config({"model_type": kind})[3:], hf_steps.HfOptions(), None)
    assert list(subject.repeats.values()) == counts
    kinds = subject.models[0].config.layer_types
    assert (len(kinds), kinds[-1]) == (len(counts), "full_attention")


def test_the_note_on_quantisation_survives_a_change_of_dtype(config):
    settings = TINY | {"model_type": "mixtral", "intermediate_size": 50, "num_hidden_layers": 1}
    name = config(settings | {"quantization_config": {"quant_method": "fp8"}})[3:]
    dtype, quantisation = hf_model.make_subject(name, hf_steps.HfOptions(), None).notes
    assert "so this is float16" in dtype
    assert quantisation == "the config's quantisation is not applied"


@pytest.mark.parametrize("infinity", [float("inf"), {"__float__": "Infinity"}], ids=["old", "new"])
def test_a_config_may_hold_infinity(infinity, config):
    name = config({"model_type": "mamba2", "time_step_limit": [0.0, infinity]})[3:]
    assert list(hf_config.read(name).time_step_limit) == [0, float("inf")]


@SIMULATED
@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"model_type": "mamba"}, "has over 5,000 ops"),
        (LLAMA | {"num_key_value_heads": 3}, "fails with"),
    ],
)
def test_a_step_that_cannot_be_compiled_is_audited_by_its_sizes(settings, why, audit, config):
    found = audit(config(settings | {"vocab_size": 50277}), "--tokens", "4096")
    (step,) = found["steps"]
    assert (step["name"], step["gains"][0]["size"]) == ("linear layers on 4096 tokens", 50277)
    assert f"only its linear layers count, since its step {why}" in found["notes"][-1]


def test_with_no_plan_a_layer_is_split_where_it_is_not_the_models_width():
    sizes = {"q": (64, 64), "k": (64, 16), "o_proj": (64, 64), "up": (64, 4304), "down": (4304, 64)}
    block = torch.nn.ModuleDict({name: torch.nn.Linear(*each) for name, each in sizes.items()})
    model = torch.nn.ModuleDict({"blocks": torch.nn.ModuleList([block])})
    whole, split = (
        layer_sizes.tabulate_layers(weights.matrices(model), shards) for shards in (1, 4)
    )
    assert not any(each.refused for each in whole)
    assert {each.name[9:]: each.shard for each in split} == {
        **{"q": (64, 16), "k": (64, 4), "o_proj": (16, 64), "up": (64, 1076), "down": (1076, 64)}
    }
    (up,) = (each for each in split if each.name == "blocks.*.up")
    assert up.refused == {
        **dict.fromkeys(["16-bit", "int8", "grouped"], (64, 4320)),
        "fp8": (64, 4352),
    }


def test_a_repositorys_code_is_never_run(config, tmp_path, capsys):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    assert main(["audit", config(own | {"model_type": "ours"})]) == 4
    assert "has no architecture 'ours'" in capsys.readouterr().err
    known = config(LLAMA | own | {"attn_implementation": "someone/kernel"})
    subject = hf_model.make_subject(known[3:], hf_steps.HfOptions(), None)
    assert subject.models[0].config._attn_implementation == "sdpa"
    assert any("auto_map" in each and "LlamaForCausalLM" in each for each in subject.notes)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("task", ["CausalLM", "SequenceClassification"])
def test_the_class_is_the_one_that_transformers_picks(task, config):
    import transformers

    kinds = ["sliding_attention", "full_attention", "sliding_attention"]
    own = {"model_type": "mistral", "architectures": [f"MistralFor{task}"], "layer_types": kinds}
    folder = config(LLAMA | own | {"head_dim": 64})[3:]
    with torch.device("meta"):
        auto = getattr(transformers, f"AutoModelFor{task}")
        expected = auto.from_config(transformers.AutoConfig.from_pretrained(folder))
    assert hf_config.model_class(hf_config.read(folder)) is type(expected)


@pytest.mark.parametrize(("classes", "kind"), [(1001, "ForImageClassification"), (0, "Model")])
def test_a_timm_config_gets_its_model_and_its_image_size(classes, kind, config):
    pytest.importorskip("timm")
    settings = {"architecture": "test_vit", "num_classes": classes}
    settings |= {"pretrained_cfg": {"input_size": [3, 160, 160]}}
    settings |= {"model_args": {"checkpoint_path": "never read"}}
    subject = hf_model.make_subject(config(settings)[3:], hf_steps.HfOptions(batch=2), None)
    assert type(subject.models[0]).__name__ == f"TimmWrapper{kind}"
    assert "test_vit in bfloat16" in subject.title
    assert next(iter(subject.steps())).kwargs["pixel_values"].shape == (2, 3, 160, 160)
    assert ((64, 1001) in [each.features for each in subject.matrices]) == bool(classes)


def test_a_revision_is_read(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    from huggingface_hub import constants

    repository = tmp_path / "models--some--model"
    (repository / "refs").mkdir(parents=True)
    for layers, revision in enumerate(["main", "v1"], 1):
        (repository / "refs" / revision).write_text(commit := str(layers) * 40)
        (folder := repository / "snapshots" / commit).mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(LLAMA | {"num_hidden_layers": layers}))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    names = ["some/model", "some/model@v1", f"some/model@{'2' * 40}"]
    assert [hf_config.read(each).num_hidden_layers for each in names] == [1, 2, 2]
    assert main(["audit", "hf:some/model@v2"]) == 4


@pytest.mark.parametrize(
    ("settings", "flags", "cause"),
    [
        ({}, "", "has no model_type"),
        ([], "", "cannot read"),
        ({"architecture": "local-dir:other", "pretrained_cfg": {}}, "", "no name of a timm model"),
        (LLAMA | {"num_hidden_layers": 10**9}, "", "the limit is 1,024"),
        (
            {"model_type": "swin", "depths": [2, 2, 200000, 2]},
            "",
            "depths is 200,006, and the limit",
        ),
        (LLAMA | {"num_attention_heads": "many"}, "", "num_attention_heads"),
        (LLAMA, "--tokens=4096 --batch=1", "pass the model's 2048 positions"),
        ({"model_type": "bert"}, "--decode", "needs a model that generates"),
        ({"model_type": "vit"}, "--tokens=8", "use --batch"),
    ],
)
def test_a_bad_config_gets_one_line(settings, flags, cause, config, capsys):
    assert main(["audit", config(settings), "--target=sm_90", *flags.split()]) == 4
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_missing_package_gets_one_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert main(["audit", "hf:gpt2"]) == 4
    assert capsys.readouterr().err == "padmm: hf: needs transformers: pip install transformers\n"


def test_no_network_gets_one_line(tmp_path):
    pytest.importorskip("transformers")
    with contextlib.closing(socket.socket()) as deaf:  # it does not listen
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "no_proxy": "*"}
        env = os.environ | hub | {"HF_HUB_CACHE": str(tmp_path)}
        command = [sys.executable, "-m", "pytest_padmm", "audit", "hf:some/model"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 4
    assert line.startswith("padmm: some/model is no folder, and the Hub cannot be reached")


@pytest.mark.padmm(targets=["cuda"], memory_gb=4)
def test_on_a_gpu_a_config_is_measured(gpu, config, tmp_path):
    """With no layer between its embedding and its head, so that it compiles quickly."""
    subject = config(LLAMA | {"hidden_size": 1024, "num_hidden_layers": 0})
    assert main(["audit", subject, "--tokens=64", f"--report={tmp_path}/a.json"]) == 0
    found = json.loads((tmp_path / "a.json").read_text())
    (step,) = found["steps"]
    assert (step["basis"], step["device"]) == ("measured", found["card"])
    assert (step["gains"][0]["size"], step["gains"][0]["measured"]) == (32001, True)
    won = {each["code"]: each["gain_us"] for each in step["remedies"] if each["measured"]}
    assert 0 < won["pytest_padmm.align(model)"] < step["time_us"]
