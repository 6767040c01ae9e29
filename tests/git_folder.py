"""A scratch git repository, for tests of `--padmm-base`."""

import subprocess
import textwrap

SETTINGS = "-c user.name=t -c user.email=t@example.com -c protocol.file.allow=always"


def git(*words, cwd=None):
    command = ["git", *SETTINGS.split(), *map(str, words)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    return done.stdout.strip()


class GitFolder:
    def __init__(self, path, files):
        self.path = path
        path.mkdir(exist_ok=True)
        self.git("init", "-q", "-b", "main")
        self.base = self.commit(files)
        self.git("checkout", "-q", "-b", "branch")

    def git(self, *words):
        return git(*words, cwd=self.path)

    def write(self, files):
        """Write files by their path. None deletes one."""
        for name, text in files.items():
            path = self.path / name
            if text is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(textwrap.dedent(text))

    def commit(self, files=None, message="change"):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def reset(self):
        self.git("reset", "-q", "--hard", self.base)
        self.git("clean", "-qfd")

    def snapshot(self):
        """Every file's content, with those of `.git`."""
        paths = (each for each in self.path.rglob("*") if each.is_file())
        return {path: path.read_bytes() for path in paths}
