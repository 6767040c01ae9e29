"""The merge base, trailers, pinned dependencies and the cache of the base's results."""

import time

import pytest
from git_folder import GitFolder

from pytest_padmm.errors import UsageError
from pytest_padmm.gate.schema.base import BaseResults
from pytest_padmm.launch import dependencies
from pytest_padmm.launch.base_cache import BaseCache
from pytest_padmm.launch.history import GitHistory, trailers_in


@pytest.mark.parametrize(
    ("depth", "revision", "cause"),
    [
        (["--depth=1"], "origin/main", "unknown revision .* shallow clone, .*fetch-depth: 0"),
        (["--depth=1", "--no-single-branch"], "origin/main", "shallow clone lacks the history"),
        (["--depth=3", "--no-single-branch"], "origin/main", None),
        ([], "main", "did you mean origin/main"),
        ([], "--all", "unknown revision"),
        ([], "^origin/main", "unknown revision"),
        ([], "origin/unrelated", "no commit in common"),
    ],
)
def test_the_merge_base_needs_the_branchs_whole_history(depth, revision, cause, tmp_path):
    git = GitFolder(tmp_path / "origin", {"a": ""})
    git.git("branch", "unrelated", git.git("commit-tree", "-m", "root", "HEAD^{tree}"))
    git.commit(message="first")
    git.commit(message="second")
    git.git("clone", "-q", *depth, git.path.as_uri(), tmp_path / "clone")
    history = GitHistory(tmp_path / "clone")
    if cause is None:
        assert history.merge_base(revision) == git.base
    else:
        with pytest.raises(UsageError, match=cause):
            history.merge_base(revision)


@pytest.mark.parametrize(
    ("message", "texts"),
    [
        ("Widen\n\nPadmm-Accept: a\nSigned-off-by: b\npadmm-accept:  c[d] ", ["a", "c[d]"]),
        ("Squash\n\n* Widen\r\n\r\nPadmm-Accept: a\r\n\r\n* Rename", ["a"]),
        ("Widen\nPadmm-Accept: `a`\nFixes #12", ["a"]),
        ('Widen\n\nIt helps the loss.\nPadmm_Accept: "a"', ["a"]),
        ("Explain how Padmm-Accept: a works", []),
        ("Document\n\nTo accept it, write\nPadmm-Accept: a\nin a commit.", []),
        ("Document\n\n    Padmm-Accept: a", []),
    ],
)
def test_what_counts_as_a_trailer(message, texts):
    found = list(trailers_in(message, "commit"))
    assert [each.text for each in found if each.matches(["a", "c[d]"])] == texts
    assert len(found) == max(len(texts), message.count("\n") > 0)  # a misplaced one is reported


LOCK = "[[package]]\nname = 'torch'\nversion = '{}'\n"
OWN = "[[package]]\nname = 'own'\nversion = '{}'\nsource = {{ editable = '.' }}\n"


@pytest.mark.parametrize(
    ("name", "text", "is_pin"),
    [
        ("requirements-dev.txt", "numpy\ntorch=={} \\\n  --hash=sha256:0", True),
        ("requirements/ci.in", "torch[extra]=={}  # why", True),
        ("requirements.txt", "torch==1  # since {}", False),
        ("pyproject.toml", "[project]\ndependencies = ['torch=={}']", True),
        ("pyproject.toml", "[dependency-groups]\ndev = ['torch=={}']", True),
        ("pyproject.toml", "[tool.poetry.dependencies]\ntorch = {{ version = '{}' }}", True),
        ("pyproject.toml", "[project]\nversion = '{}'\ndependencies = ['torch']", False),
        ("uv.lock", LOCK, True),
        ("sub/poetry.lock", LOCK, True),
        ("uv.lock", OWN, False),
        ("Pipfile.lock", '{{"default": {{"torch": {{"version": "=={}"}}}}}}', True),
        ("environment.yml", "dependencies:\n  - pip:\n    - torch=={}", True),
        ("setup.py", "setup(install_requires=['torch=={}'])", True),
        (".github/workflows/padmm.yml", "run: pip install 'torch=={}'", True),
        ("docker/Dockerfile", "FROM --platform=linux/amd64 torch:{} AS build", True),
        ("notes.txt", "torch=={}", False),
    ],
)
def test_a_changed_pin_is_named(name, text, is_pin, tmp_path):
    git = GitFolder(tmp_path, {name: text.format("2.13")})
    git.write({name: text.format("2.14")})
    history = GitHistory(tmp_path)
    found = list(dependencies.changes(history, git.base, history.changes(git.base)))
    assert found == ([f"{name}: torch 2.13 -> 2.14"] if is_pin else [])


def test_the_cache_follows_the_commit_the_environment_and_the_ignored_files(tmp_path):
    files = {".gitignore": "data/", "data/read": "1", "data/weights.safetensors": "1"}
    git, clone = (GitFolder(tmp_path / name, files) for name in ("first", "second"))
    results = BaseResults({"test_a.py": []})

    def cache(commit="a", packages="torch 2.14", folder=git.path, **variables):
        variables = {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(folder), **variables}
        return BaseCache(GitHistory(folder), commit, variables, packages)

    cache().add(results, [git.path / "data/read"])
    git.write({"data/written by the run": ""})
    cache().finish()
    git.write({"data/read": "1", "data/run.log": ""})
    assert cache(GITHUB_SHA="b").read() == cache(folder=clone.path).read() == results
    for other in (cache("b"), cache(packages="torch 2.15"), cache(BATCH="8"), cache(EOS_TOKEN="2")):
        assert other.read() == BaseResults()
    for change in ({"data/read": "2"}, {"data/new": ""}, {"data/weights.safetensors": "22"}):
        cache().add(results, [git.path / "data/read"])
        assert cache().read() == results
        git.write(change)
        assert cache().read() == BaseResults()

    running = cache()
    time.sleep(0.02)  # files are stamped by a coarse clock
    git.write({"data/read": "changed while the base ran"})
    running.add(results, [git.path / "data/read"])
    assert cache().read() == BaseResults()

    cache().add(results, [])
    (file,) = tmp_path.glob("pytest-padmm/*.json")
    file.write_text("{")
    assert cache().read() == BaseResults()
    unwritable = cache(XDG_CACHE_HOME=str(file))
    unwritable.add(results, [])
    assert unwritable.read() == BaseResults()


@pytest.mark.parametrize("start", ["lib @ ", "", "-e git+", "--extra-index-url "])
def test_a_credential_in_a_pin_is_not_shown(start, tmp_path):
    git = GitFolder(tmp_path, {"requirements.txt": ""})
    git.write({"requirements.txt": f"{start}https://me:SECRET@host/lib.whl?token=SECRET"})
    (found,) = dependencies.changes(GitHistory(tmp_path), git.base, ["requirements.txt"])
    assert "https://host/lib.whl" in found
    assert "secret" not in found.lower()
