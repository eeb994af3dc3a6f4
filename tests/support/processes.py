"""The services as real processes, started by the commands that users run."""

import multiprocessing
import os
import runpy
import subprocess
import sys

from tests.support.cluster import Cluster
from tests.support.commands import needs_new_interpreter

# A new interpreter spends seconds on imports. A fork of one that has made them starts at once.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.preloaded"])


def kill(process):
    process.kill()
    process.wait()


class ForkedProcess:
    """`python -m MODULE ARGUMENTS` in a process from the fork server, with the methods of a `Popen`."""

    def __init__(self, module, arguments, env):
        self._process = _FORKS.Process(target=_run_module, args=[module, arguments, env])
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise TimeoutError(f"process {self.pid} still runs")
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run_module(module, arguments, env):
    os.environ.clear()
    os.environ.update(env)
    os.dup2(multiprocessing.parent_process().sentinel, sys.stdin.fileno())  # so input ends if the test process dies
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")


class Processes(Cluster):
    """A cluster whose services can be killed, frozen and given limits."""

    def __init__(self, folder):
        super().__init__(folder)
        self.worker_module = "shardfit_cli"
        self.datasplit_module = "shardfit_cli"

    def __exit__(self, *error):
        self.http.close()
        for child in self._running:
            child.kill()
        for child in self._running:
            child.wait()

    def spawn(self, command, env=None):
        """Start any program, which is killed at the end of the test."""
        env = os.environ | {"SHARDFIT_EXIT_WITH_STDIN": "1"} | (env or {})
        self._running.append(subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, env=env))
        return self._running[-1]

    def start_command(self, *arguments, env=None, module="shardfit_cli"):
        """Start a `shardfit` command, which is killed at the end of the test."""
        env = {"SHARDFIT_EXIT_WITH_STDIN": "1"} | (env or {})
        if needs_new_interpreter(env):
            return self.spawn([sys.executable, "-m", module, *arguments], env)
        self._running.append(ForkedProcess(module, list(map(str, arguments)), os.environ | env))
        return self._running[-1]

    def _launch(self, name, env, **flags):
        arguments = [name]
        for flag, values in flags.items():
            for value in values if isinstance(values, list) else [values]:
                arguments.append(f"--{flag.replace('_', '-')}={value}")
        module = {"worker": self.worker_module, "datasplit": self.datasplit_module}.get(name, "shardfit_cli")
        return self.start_command(*arguments, env=env, module=module)
