"""The `shardfit` command, and the manual's shell examples."""

import os
import re
import subprocess
import sys
import warnings
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryFile
from unittest import mock

from shardfit_cli.main import run_command

ROOT = Path(__file__).parents[2]
SHARDFIT = [sys.executable, "-m", "shardfit_cli"]


def needs_new_interpreter(env):
    """Libraries such as numba and OpenBLAS read their variables only as they load."""
    return not all(name.startswith(("SHARDFIT_", "FAULTY_")) for name in env)


def run(*arguments, env=None, cwd=None, own_process=False):
    """Run a command, by default in the test process, and return its status and output as `subprocess.run` does."""
    arguments = list(map(str, arguments))
    env = env or {}
    if own_process or needs_new_interpreter(env):
        command = [*SHARDFIT, *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | env, cwd=cwd, timeout=300)
    with ExitStack() as stack:
        # Real files, since commands also write to the streams' buffers and descriptors.
        stdout = stack.enter_context(redirect_stdout(stack.enter_context(TemporaryFile("w+", encoding="utf-8"))))
        stderr = stack.enter_context(redirect_stderr(stack.enter_context(TemporaryFile("w+", encoding="utf-8"))))
        stack.enter_context(mock.patch.object(sys, "argv", ["shardfit", *arguments]))
        stack.enter_context(mock.patch.dict(os.environ, env))
        stack.enter_context(chdir(cwd or Path.cwd()))
        stack.enter_context(warnings.catch_warnings())
        _print_warnings()
        status = _exit_status_of(run_command)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


def _print_warnings():
    """Show warnings on standard error as Python does. pytest would hide them from a test that reads that."""
    warnings.simplefilter("default", UserWarning)
    warnings.showwarning = lambda *warning: sys.stderr.write(warnings.formatwarning(*warning[:4]))


def _exit_status_of(program):
    try:
        program()
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
            return 1
        return ending.code or 0
    return 0


def succeed(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def fail(*arguments, **options):
    result = run(*arguments, **options)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def code_under(page, heading=None, language="bash"):
    """Return the code blocks of a page of the manual, or of one section."""
    text = (ROOT / page).read_text(encoding="utf-8")
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text
    return "".join(re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL))


def run_in_bash(script, folder, env=None):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    return subprocess.check_output(["bash", "-euo", "pipefail", "-c", script], cwd=folder, env=env, text=True)
