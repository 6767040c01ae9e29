"""A user's git repository with a model, its tests and an asv configuration."""

import json
import os
import subprocess
import sys

import manual
from conftest import NO_OTHER_PLUGINS
from git_folder import git

MODEL = """
import torch

PADDING = True
EXTRA_ROWS = 0

def head(x, w):
    return x @ w

def body(x, w):
    if EXTRA_ROWS:
        torch.mm(x[:EXTRA_ROWS], w)
    return torch.mm(x, w)
"""
TESTS = """
import model, pytest, torch

def test_head(strided, inductor, padding_baseline):
    x, w = strided((64, 72), dtype=torch.float32), strided((72, 501), dtype=torch.float32)
    run = inductor(model.head, x, w, config={"force_shape_pad": model.PADDING}, timings=(1, 2))
    run.assert_matches_eager()
    padding_baseline.check(run)

def test_body(strided, gpu_benchmark):
    x, w = (strided(size, dtype=torch.float16) for size in [(14080, 2048), (2048, 3072)])
    gpu_benchmark(model.body, x, w)
"""
(CONFIGURATION,) = map(json.loads, manual.blocks("json", "nightly.md"))


class Repository:
    def __init__(self, path, target):
        self.path, self.options = path, ["tests", f"--padmm-target={target}"]
        (path / "tests").mkdir(parents=True)
        (path / "model.py").write_text(MODEL)
        (path / "tests" / "test_model.py").write_text(TESTS)
        (path / "pytest.ini").touch()
        (path / "asv.conf.json").write_text(json.dumps({**CONFIGURATION, "padmm": self.options}))
        (path / ".gitignore").write_text(".asv/\n__pycache__/\n")
        self.git("init", "-q")

    def git(self, *words):
        return git(*words, cwd=self.path)

    def commit(self, file="model.py", old="", new=""):
        text = (self.path / file).read_text()
        assert old in text
        (self.path / file).write_text(text.replace(old, new, 1))
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def run(self, module, *words, **variables):
        """Run a module with no terminal. Return the exit status and everything printed."""
        done = subprocess.run(
            [sys.executable, "-m", module, *words],
            cwd=self.path,
            env={
                **os.environ,
                "CI": "",
                "GITHUB_STEP_SUMMARY": "",
                "PYTEST_ADDOPTS": NO_OTHER_PLUGINS,
                **variables,
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(done.stdout)
        return done.returncode, done.stdout

    def record(self):
        assert self.run("pytest", "--padmm", "--padmm-update", *self.options)[0] == 0
