"""Runs the command in a process that is forked from a warm one, which spares it a second of imports.

The process has its own signals, locks, streams, folder and environment. It does not test how Python starts or
shuts down, nor a variable that is read at import. Those need a subprocess.
"""

import atexit
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

# huggingface_hub reads its variables at import, so nothing here may import it.
WARM = ["duckdb", "jinja2", "loky", "pyarrow.dataset", "fastppl.cli", "fastppl.run.score"]
WARM += ["pytest"]  # multiprocessing has each child import the parent's main script.

_context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_context.set_forkserver_preload(WARM)


class Forked:
    """The command with these arguments, under the method names of `subprocess.Popen`.

    `setup` is code that runs first, and `input` is piped to stdin.
    """

    def __init__(self, *arguments, setup="", input=b"", cwd=None, env=None):
        self.args = ["fastppl", *map(str, arguments)]
        self._outputs = tempfile.TemporaryDirectory()
        environment = dict(os.environ if env is None else env)
        task = self.args, setup, input, cwd or Path.cwd(), environment, Path(self._outputs.name)
        self._process = _context.Process(target=_run, args=task)
        self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=120):
        self._process.join(timeout)
        if self.returncode is None:
            self.kill()
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=120):
        self.wait(timeout)
        return tuple(Path(self._outputs.name, name).read_bytes() for name in ("stdout", "stderr"))

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.kill()
        self.wait()


def _run(arguments, setup, piped, folder, environment, outputs):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        os.dup2(os.open(outputs / name, os.O_WRONLY | os.O_CREAT), descriptor)
    reading, writing = os.pipe()
    os.dup2(reading, 0)
    sys.stdin = os.fdopen(0)
    threading.Thread(target=_feed, args=(writing, piped), daemon=True).start()
    sys.argv = arguments
    import fastppl.cli

    importlib.reload(fastppl)  # It sets variables that the new environment may lack.
    exec(setup, {})
    try:
        fastppl.cli.main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them.


def _feed(descriptor, content):
    with suppress(BrokenPipeError), os.fdopen(descriptor, "wb") as pipe:
        pipe.write(content)
