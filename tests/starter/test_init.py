"""What `padmm init` writes into repositories of several kinds."""

import importlib.metadata
import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import yaml
from conftest import ROOT
from git_folder import git

from pytest_padmm.cli import main
from pytest_padmm.compile.targets import unmet_need
from pytest_padmm.errors import UsageError
from pytest_padmm.starter import hf_model, pins, script, setting_up
from pytest_padmm.starter.repository import Repository

SIMULATED = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")


@pytest.fixture
def root(pytester):
    git("init", "-q")
    return pytester.path


def contents(root):
    paths = (path for path in root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(root)): path.read_text() for path in paths}


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_it_fits_what_is_there_and_is_harmless_the_second_time(root, monkeypatch, capsys):
    theirs = {
        "pytest.ini": "[pytest]\ntestpaths = 'our checks'\npython_files = *_check.py\n",
        "our checks/conftest.py": "import a_module_that_is_not_installed\n",
        "asv.conf.json": '{\n// "environment_type": "padmm",\n"environment_type": "conda"}',
        "requirements.txt": "einops\n",
        ".github/workflows/padmm.yml": "mine",
    }
    fill(root, {**theirs, ".gitignore": "__pycache__\n*.json"})
    monkeypatch.chdir(root / "our checks")
    assert main(["init"]) == 0
    shown, made = capsys.readouterr().out, contents(root)
    assert made.items() >= theirs.items()
    assert made[".gitignore"] == "__pycache__\n*.json\n# pytest-padmm\n.asv/\n.benchmarks/\n"
    assert "our checks/padmm/small_model_check.py" in made
    assert json.loads(made["asv.padmm.json"])["padmm"][0] == "our checks/padmm"
    nightly = made[".github/workflows/padmm-nightly.yml"]
    assert f"torch=={importlib.metadata.version('torch')} " in nightly
    assert "-r requirements.txt" in nightly
    assert re.search(r"CI needs baselines/.*, which git ignores by .gitignore:2:\*.json", shown)
    assert re.search(r"cd \.\. && pytest --padmm --padmm-update .*'our checks/padmm'", shown)

    assert main(["init"]) == 0
    assert contents(root) == made
    assert "wrote" not in capsys.readouterr().out


def test_a_config_that_is_there_settles_where_the_history_is(root):
    fill(root, {"asv.conf.json": '{"environment_type": "padmm", "html_dir": "site"}'})
    assert main(["init"]) == 0
    made = contents(root)
    assert 'RESULTS: "results"' in made[".github/workflows/padmm-nightly.yml"]
    assert {"/env/", "/results/", "/site/"} <= set(made[".gitignore"].split())


def test_beside_a_gpu_the_baselines_of_a_runner_with_none_are_recorded_too(
    root, monkeypatch, capsys
):
    monkeypatch.setattr(setting_up, "unmet_need", lambda name: None)
    assert main(["init"]) == 0
    assert "--padmm-update --padmm-target=cuda,sm_90 tests/padmm" in capsys.readouterr().out


SPEECH = '{"model_type": "parakeet_encoder"}'  # it has mel bins, and no length of its input
LOPSIDED = '{"model_type": "llama", "hidden_size": "wide"}'


@pytest.mark.parametrize(
    ("files", "argument", "cause"),
    [
        ({}, "gpt2", "expected an id or a folder after hf:"),
        ({}, "train.py", "there is no script train.py"),
        ({"train.py": ""}, "train.py --batch_size=12", "go after --"),
        ({}, "-m", "would find no module ''"),
        ({"train.py": ""}, "-m train.py", "would find no module 'train.py'"),
        ({"lab/__init__.py": ""}, "-m lab", "would find no module 'lab'"),
        ({}, "-m .train", "would find no module '.train'"),
        ({"pyproject.toml": "", "uv.lock": "[", "setup.py": "#"}, None, "cannot read uv.lock"),
        ({"tests": ""}, None, "tests is not a folder"),
        ({"pytest.ini": "["}, None, "pytest does not start"),
        pytest.param({"m/a": ""}, "hf:m", "there is no config.json in m", marks=SIMULATED),
        pytest.param({"m/config.json": "{"}, "hf:m", "cannot read m/config.json", marks=SIMULATED),
        pytest.param({"m/config.json": LOPSIDED}, "hf:m", "cannot use m/config", marks=SIMULATED),
        pytest.param({"m/config.json": SPEECH}, "hf:m", "cannot make up the", marks=SIMULATED),
    ],
)
def test_after_a_refusal_nothing_is_written(files, argument, cause, root, capsys):
    fill(root, files)
    assert main(["init", *(argument or "").split()]) == 4
    assert cause in capsys.readouterr().err
    assert contents(root) == files


def test_it_needs_a_repository(pytester, monkeypatch, capsys):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(pytester.path.parent))
    assert main(["init"]) == 4
    assert "run git init first" in capsys.readouterr().err


@SIMULATED
def test_the_test_of_a_transformers_model_follows_its_config(root, project):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_positions=64)
    config.save_pretrained(root / "configs" / "Our-GPT")
    assert main(["init", "hf:configs/Our-GPT"]) == 0
    assert not list(root.glob("tests/**/config.json"))
    project.run("--padmm", "--padmm-update", target="sm_90").assert_outcomes(passed=1)
    (baseline,) = root.glob("baselines/sm_90/*/tests/padmm/test_our_gpt.json")
    assert re.search(r"\[\s*256,\s*768,\s*50257\s*\]", baseline.read_text())


@pytest.mark.parametrize(
    ("class_name", "inputs"),
    [
        ("BertForSequenceClassification", "input_ids"),
        ("T5ForConditionalGeneration", "input_ids labels"),
        ("BartModel", "input_ids decoder_input_ids"),
        ("ViTForImageClassification", "pixel_values"),
        ("CLIPModel", "input_ids pixel_values"),
        ("LlavaForConditionalGeneration", "input_ids labels"),
        ("WhisperForConditionalGeneration", "input_features labels"),
    ],
)
def test_each_kind_of_model_gets_its_inputs(class_name, inputs, tmp_path):
    kind = getattr(pytest.importorskip("transformers"), class_name)
    kind.config_class(architectures=[class_name]).save_pretrained(tmp_path)
    model = hf_model.describe(str(tmp_path))
    assert (model.class_name, list(model.inputs)) == (class_name, inputs.split())


@pytest.mark.parametrize(
    "origin",
    [
        "git@example.com:a/b.git",
        "https://me:token@example.com/a/b.git",
        "https://example.com/a/b.git?access_token=token",
        "ssh://git@example.com:22/a/b.git",
    ],
)
def test_a_clone_is_installed_from_its_origin_with_no_token(origin, root):
    git("commit", "-q", "--allow-empty", "-m", "first")
    record = json.dumps({"url": root.as_uri(), "dir_info": {}})
    assert pins.source(record) == root.as_uri()
    git("remote", "add", "origin", origin)
    assert pins.source(record) == f"git+https://example.com/a/b.git@{git('rev-parse', 'HEAD')}"


def test_a_git_url_is_pinned_to_its_commit():
    record = {"url": "https://example.com/b", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    assert pins.source(json.dumps(record)) == "git+https://example.com/b@abc"
    record |= {"url": "ssh://git@example.com/b", "subdirectory": "gate"}
    assert pins.source(json.dumps(record)) == "git+https://example.com/b@abc#subdirectory=gate"


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://host/x.whl?private_token=SECRET", "https://host/x.whl"),
        ("https://host/x.whl#SECRET", "https://host/x.whl"),
        ("https://me:SECRET@host:8443/x.whl", "https://host:8443/x.whl"),
        ("https://SECRET@host/x.whl", "https://host/x.whl"),
        ("https://me:SE/CRET@host/x.whl", "https://host/x.whl"),
        ("https://host/SECRETabcdef12345678/simple/x.whl", "https://host/TOKEN/simple/x.whl"),
        (
            "https://host/${{ secrets.X }}/x.whl",
            "https://host/%24%7B%7B%20secrets.X%20%7D%7D/x.whl",
        ),
    ],
)
def test_a_credential_is_neither_written_nor_printed(url, public, root, monkeypatch, capsys):
    monkeypatch.setattr(pins, "own_url", lambda: pins.source(json.dumps({"url": url})))
    assert main(["init"]) == 0
    made, shown = contents(root), capsys.readouterr().out
    assert "CRET" not in shown + "".join(made.values())
    assert "secret PADMM_URL" in shown
    for name in ("padmm.yml", "padmm-nightly.yml"):
        assert f"padmm_url=${{PADMM_URL:-{public}}}" in made[f".github/workflows/{name}"]
        assert "PADMM_URL: ${{ secrets.PADMM_URL }}" in made[f".github/workflows/{name}"]


def test_an_address_over_ssh_is_replaced_aloud(monkeypatch):
    record = {"url": "ssh://git@example.com/b", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    monkeypatch.setattr(pins, "_own_record", lambda: json.dumps(record))
    assert (
        "git+https://example.com/b@abc, since a runner has no ssh key" in pins.own_requirement()[2]
    )


@SIMULATED
def test_a_scripts_test_starts_it_as_the_user_did(root, monkeypatch, capsys):
    names = ("job/train.py", "job/data/a.bin", "job/shapes.txt", "tests/test_job_train.py")
    fill(root, dict.fromkeys(names, "") | {".gitignore": "*.bin", ".gitmodules": "#"})
    git("add", "-A")
    monkeypatch.chdir(root / "job")
    odd = ['a "b" \\n ${{ c }}', "é\U0001f600", "--max_tokens=4", "--data=data/a.bin", "--"]
    assert (
        main(["init", "train.py", "--gpus=2", "--", *odd, f"--shapes={root}/job/shapes.txt"]) == 0
    )
    shown = capsys.readouterr().out
    assert "the arguments name data/a.bin, which git does not have" in shown
    assert "a runner lacks job/data/" in shown
    assert "submodules: recursive" in contents(root)[".github/workflows/padmm.yml"]

    monkeypatch.chdir(root)
    gpu_step, cost_baseline = mock.Mock(), mock.Mock()
    test = runpy.run_path(root / "tests/padmm/test_job_train_cost.py")["test_job_train"]
    test(gpu_step, cost_baseline, monkeypatch)
    gpu_step.script.assert_called_once_with("train.py", *odd, "--shapes=shapes.txt", gpus=2)
    cost_baseline.check.assert_called_once_with(gpu_step.script.return_value)
    assert Path.cwd() == root / "job"

    assert main(["init", "train.py", "--", "--other"]) == 0
    assert "test_job_train_cost.py differs from what init would write" in capsys.readouterr().out


@SIMULATED
@pytest.mark.parametrize("module", ["lab.jobs.train", "lab", "yaml.loader"])
def test_a_modules_test_runs_it_and_its_workflow_installs_its_imports(module, root, monkeypatch):
    package = {"__init__.py": "raise SystemExit", "model.py": "import yaml"}
    package |= {"__main__.py": "from . import model", "jobs/train.py": "from .. import model"}
    fill(root, {f"lab/{name}": text for name, text in package.items()})
    assert main(["init", "-m", module, "--", "--depth=2"]) == 0
    assert "pyyaml==" in contents(root)[".github/workflows/padmm.yml"]

    name, gpu_step = f"test_{module.replace('.', '_')}", mock.Mock()
    runpy.run_path(root / f"tests/padmm/{name}.py")[name](gpu_step, mock.Mock(), monkeypatch)
    gpu_step.module.assert_called_once_with(module, "--depth=2")


@pytest.mark.parametrize(
    "word",
    ["--hf_token=SECRET", "wandb.api_key=SECRET", "--wandb_key", "--data=https://me:SECRET@host/a"],
)
def test_a_credential_among_the_arguments_is_refused(word, root):
    fill(root, {"train.py": ""})
    with pytest.raises(UsageError, match="argument 2 may hold a credential") as refusal:
        script.describe(Repository(root, root, "", root), "train.py", ["--eos_token=2", word], 1)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("without_gpu", "with_gpu", "runner", "passes"),
    [
        ("success", "skipped", "", True),
        ("success", "success", "h100", True),
        ("success", "skipped", "h100", False),
        ("success", "cancelled", "h100", False),
        ("failure", "success", "h100", False),
        ("skipped", "skipped", "", False),
    ],
)
def test_the_required_job_passes_only_if_the_others_ran(without_gpu, with_gpu, runner, passes):
    workflow = yaml.safe_load((ROOT / ".github/workflows/padmm.yml").read_text())
    assert "merge_group" in workflow[True]  # YAML reads `on` as True
    assert workflow["permissions"] == {"contents": "read"}
    (step,) = workflow["jobs"]["padmm"]["steps"]
    variables = dict(zip(step["env"], (without_gpu, with_gpu, runner), strict=True))
    done = subprocess.run(["/bin/bash", "-e", "-c", step["run"]], env=variables)
    assert (done.returncode == 0) == passes


def test_our_workflows_are_those_of_the_templates():
    rendered = runpy.run_path(ROOT / ".github" / "render.py")["WORKFLOWS"]
    assert {path: (ROOT / path).read_text() for path in rendered} == rendered
    versions = re.search(r"MATRIX \?= (.*)", (ROOT / "Makefile").read_text())[1].split()
    assert json.dumps(versions) in (ROOT / ".github" / "workflows" / "tests.yml").read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_passes_ours_and_the_new_ones(root):
    assert main(["init"]) == 0
    paths = [path for each in (root, ROOT) for path in each.glob(".github/workflows/*.yml")]
    done = subprocess.run(["actionlint", *paths], capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(paths)) == (0, "", 5)
