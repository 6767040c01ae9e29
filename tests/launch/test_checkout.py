"""A checkout of the base runs its own code on the user's ignored files, and changes nothing."""

import json
import os
import subprocess
import sys
import venv

import pytest
from git_folder import GitFolder

from pytest_padmm.errors import UsageError
from pytest_padmm.launch import ignored_files, installed
from pytest_padmm.launch.checkout import Checkout
from pytest_padmm.launch.history import GitHistory

FILES = {
    "pyproject.toml": "[project]\nname = 'My.Lib'",
    "python/lib/__init__.py": "from . import removed, _generated\nSIDE = 'base'",
    "python/lib/removed.py": "",
    "python/lib/_generated.py": "",
    ".gitignore": "_generated.py\ndata/\n.venv/\n",
}
BRANCH = {
    "python/lib/__init__.py": "SIDE = 'branch'",
    "python/lib/removed.py": None,
    "python/lib/added.py": "",
}
# As setuptools writes for an editable install.
FINDER = """
import importlib.util, sys
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name == "lib":
            return importlib.util.spec_from_file_location(name, "{}/lib/__init__.py")
sys.meta_path.append(Finder)
"""
PROBE = "import importlib.util as u, lib; print(lib.SIDE, bool(u.find_spec('lib.added')))"


@pytest.fixture
def git(tmp_path):
    folder = GitFolder(tmp_path / "project", FILES)
    folder.commit(BRANCH)
    return folder


def check_out(git):
    return Checkout(GitHistory(git.path), git.base, git.path.with_name("scratch"))


def output(code, checkout, python=sys.executable, **variables):
    given = {**os.environ, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "1", **variables}
    done = subprocess.run(
        [python, "-c", code], cwd=checkout.top, env=checkout.variables(given), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def test_an_installed_copy_without_the_branchs_change_is_refused(git, tmp_path, monkeypatch):
    packages, changed = tmp_path / "packages", ["python/lib/__init__.py"]
    files = {
        "lib/__init__.py": "SIDE = 'base'",
        "my_lib-1.dist-info/METADATA": "Name: my-lib\nVersion: 1",
        "my_lib-1.dist-info/RECORD": "lib/__init__.py,,\n",
    }
    git.write({packages / name: text for name, text in files.items()})
    monkeypatch.syspath_prepend(packages)
    with pytest.raises(UsageError, match=r"lib/__init__\.py, which lacks your changes"):
        installed.refuse_stale_copy(GitHistory(git.path), changed)
    with monkeypatch.context() as shadowed:
        shadowed.syspath_prepend(git.path / "python")
        installed.refuse_stale_copy(GitHistory(git.path), changed)
    git.write({packages / "lib/__init__.py": "SIDE = 'branch'"})
    installed.refuse_stale_copy(GitHistory(git.path), changed)


@pytest.mark.parametrize(
    "install", ["path file", "finder", "copy", "inner copy", "PYTHONPATH", "sys.path"]
)
def test_it_imports_its_own_code_however_the_project_is_installed(install, git, monkeypatch):
    venv.create(home := git.path / ".venv")
    (packages,) = home.glob("lib/*/site-packages")
    source, code, variables = git.path / "python", PROBE, {}
    if install == "path file":
        (packages / "lib.pth").write_text(str(source))
    elif install == "finder":
        (packages / "finder.py").write_text(FINDER.format(source))
        (packages / "lib.pth").write_text("import finder")
    elif install.endswith("copy"):
        if install == "inner copy":  # of a monorepo's project, from an index
            git.git("checkout", "-q", "main")
            git.git("mv", "pyproject.toml", "python")
            git.base = git.commit()
            git.commit(BRANCH | {"python/lib/added.py": "SIDE = 'branch'"})
        (source / "lib/_generated.py").unlink()  # only the build has it
        names = ["lib/__init__.py", "lib/added.py", "lib/_generated.py"]
        files = dict.fromkeys(names, "SIDE = 'branch'")
        files["my_lib-1.dist-info/METADATA"] = "Name: my-lib\nVersion: 1"
        files["my_lib-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in names)
        git.write({packages / name: text for name, text in files.items()})
    elif install == "PYTHONPATH":
        variables = {"PYTHONPATH": f"/nowhere:{source}"}
    else:
        code = f"import sys; sys.path.insert(0, {str(source)!r}); {PROBE}"
    python = home / "bin" / "python"
    plain = subprocess.check_output([python, "-Bc", code], env=os.environ | variables, text=True)
    assert plain == "branch True\n"

    monkeypatch.setattr(sys, "prefix", str(home))
    monkeypatch.syspath_prepend(packages)
    # The child's own variables replace the PYTHONPATH that redirects the imports.
    command = [str(python), "-Bc", code]
    in_child = f"import subprocess; subprocess.run({command}, env={variables}, check=True)"
    assert output(in_child, check_out(git), python, **variables) == "base False"


@pytest.mark.parametrize("most_files", [2000, 1], ids=["large file", "large folder"])
def test_ignored_files_are_read_and_never_written(most_files, git, monkeypatch):
    monkeypatch.setattr(ignored_files, "_LARGEST_COPY_BYTES", 5)
    monkeypatch.setattr(ignored_files, "_MOST_FILES", most_files)
    git.write({"data/a/small": "1", "data/a/large": "22222222", "data/b": "", "untracked": ""})
    before = git.snapshot()
    code = """if True:
        import os
        print(open("data/a/small").read(), open("data/a/large").read(), os.path.exists("untracked"))
        os.remove("data/b")
        open("untracked", "w").close(), open("untracked").close()
        for name in ("small", "large", "new"):
            open(f"data/a/{name}", "a").write("x")
        print(open("data/a/large").read())
    """
    checkout = check_out(git)
    assert output(code, checkout) == "1 22222222 False\n22222222x"
    assert git.snapshot() == before
    read = {path for path in checkout.outside_reads() if path.is_relative_to(git.path)}
    assert read == {git.path / "data/a/small", git.path / "data/a/large"}


def test_data_outside_the_tree_is_an_input_and_what_it_wrote_itself_is_not(git, tmp_path):
    git.write({tmp_path / name: "" for name in ("input", "torchinductor_me/kernel")})
    code = f"""if True:
        import os
        os.chdir({str(tmp_path)!r})
        open("own", "w").close()
        for name in ("input", "own", "torchinductor_me/kernel", "/proc/meminfo"):
            open(name).close()
    """
    output(code, checkout := check_out(git))
    assert checkout.outside_reads() == {tmp_path / "input"}


def test_submodules_links_and_variables_are_the_commits(tmp_path):
    library = GitFolder(tmp_path / "library", {"version": "old"})
    (tmp_path / "shared").write_text("outside")
    git = GitFolder(tmp_path / "project", {"config": "old"})
    git.git("submodule", "add", "-q", library.path, "library")
    (git.path / "link").symlink_to("../shared")
    git.git("tag", "v1", git.commit())
    git.base = git.git("rev-parse", "HEAD")
    git.commit({"config": "new"})
    git.write({"library/version": "new"})
    code = """if True:
        import json, os, subprocess
        texts = [open(name).read() for name in ("library/version", "link", os.environ["CONFIG"])]
        print(json.dumps([*texts, subprocess.getoutput("git describe --tags --dirty")]))
    """
    shown = output(code, check_out(git), CONFIG=str(git.path / "config"))
    assert json.loads(shown)[:3] == ["old", "outside", "old"]
    assert json.loads(shown)[3].startswith("v1")
