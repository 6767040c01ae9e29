"""A script changes none of the user's files, and uploads nothing."""

import http.server
import threading

import pytest

from pytest_padmm.script.sandbox import landlock, writable

pytestmark = pytest.mark.padmm(targets=["sm_90", "cuda"])
SCRIPT = """
import ctypes, glob, io, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile, urllib.request
import numpy as np, safetensors.torch, tokenizers, torch

model = torch.nn.Linear(8, 8).cuda()
optimizer, read = torch.optim.SGD(model.parameters()), lambda name: pathlib.Path(name).read_text()

# These are diverted, and the script sees what it expects.
torch.save(model.state_dict(), "out/last.pt.tmp")
os.replace("out/last.pt.tmp", "out/last.pt")
safetensors.torch.save_file(model.state_dict(), "out/model.safetensors")
torch.save({"tokens": torch.arange(4)}, "cache.pt")
assert torch.load("cache.pt")["tokens"].tolist() == [0, 1, 2, 3]
tokenizers.Tokenizer(tokenizers.models.BPE()).save("notes.txt")
tokenizers.Tokenizer.from_file("notes.txt")
np.save("out/array.npy", np.ones(3))
with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as new:
    new.write("new")
shutil.move(new.name, "out/config.json")
assert read("out/config.json") == "new"
with open("log.txt", "a") as log:
    log.write(" and more")
assert read("log.txt") == "log and more"
os.rename("old", "older")
assert (read("older/best.pt"), os.path.exists("old")) == ("best", False)
pathlib.Path("older/best.pt").write_text("overwritten")
pathlib.Path("link").write_text("overwritten")
os.link("notes.txt", "hard")
pathlib.Path("hard").write_text("overwritten")
os.chmod("notes.txt", 0o600)
os.truncate("notes.txt", 0)
shutil.copy("log.txt", "notes.txt")
shutil.rmtree("out")
os.makedirs("out/new")
os.remove("log.txt")
assert os.listdir("out") == ["new"]
assert sorted(glob.glob("*.*t")) == ["cache.pt", "kept.txt", "notes.txt"]
assert {"older", "old", "train.py"} & set(os.listdir(".")) == {"older", "train.py"}

def refused(change):
    try:
        failed = change()
    except (OSError, sqlite3.Error, subprocess.CalledProcessError):
        failed = True
    assert failed is True, change

refused(lambda: io.FileIO("kept.txt", "w"))
refused(lambda: os.unlink("kept.txt", dir_fd=os.open(".", os.O_RDONLY)))
refused(lambda: os.fchmod(os.open("kept.txt", os.O_RDONLY), 0))
refused(lambda: sqlite3.connect("runs.db").execute("create table runs (loss)"))
refused(lambda: subprocess.run("rm -r old || echo > kept.txt", shell=True, check=True))
refused(lambda: urllib.request.urlopen(sys.argv[1], b"weights"))
assert urllib.request.urlopen(sys.argv[1]).status == 200
assert os.environ["WANDB_MODE"] == "disabled"
if sys.argv[2] == "True":
    refused(lambda: ctypes.CDLL(None).truncate(b"kept.txt", 0) == -1)

while True:
    model(torch.ones(8, device="cuda")).sum().backward()
    optimizer.step()
"""
FILES = ("out/last.pt", "out/model.safetensors", "out/array.npy", "old/best.pt", "log.txt")
FILES += ("notes.txt", "kept.txt")


@pytest.fixture
def server():
    """A server of the test's own, which lists the methods of the requests that reach it."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            methods.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_POST = do_GET

    methods = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever).start()
        yield f"http://127.0.0.1:{listener.server_port}/", methods
        listener.shutdown()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime) for path in files}


@pytest.mark.parametrize("has_landlock", [True, False])
def test_every_change_is_diverted_or_refused(has_landlock, gpu_step, server, tmp_path, monkeypatch):
    if has_landlock and not landlock.is_supported():
        pytest.skip("needs a kernel with Landlock")
    monkeypatch.setattr(landlock, "is_supported", lambda: has_landlock)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    for name in FILES:
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(path.stem)
    (tmp_path / "link").symlink_to("kept.txt")
    (tmp_path / "train.py").write_text(SCRIPT)
    before, (url, methods) = contents(tmp_path), server

    run = gpu_step.script("train.py", url, has_landlock)
    assert (contents(tmp_path), methods) == (before, ["GET"])
    said = "\n".join(run.recipe.notes)
    for words in ("saving tensors to out/last.pt.tmp", "deleting out", "uploading to 127.0.0.1"):
        assert words in said
    assert ("no Landlock" in said) != has_landlock


def test_a_cache_that_holds_the_project_is_not_writable(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert "HF_HUB_CACHE" in writable.caches([tmp_path.parent / "project"])
    assert "HF_HUB_CACHE" not in writable.caches([tmp_path / "project"])
