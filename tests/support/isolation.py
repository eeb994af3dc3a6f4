"""Tests that run in network namespaces of their own, from which nothing can reach another machine."""

import functools
import os
import subprocess
import sys

import psutil
import pytest

from tests.support.cluster import wait_for
from tests.support.commands import ROOT

_INSIDE = "TESTS_ARE_ISOLATED"


def isolated(test):
    """Run a test in a second pytest, which has only a loopback interface, and whose processes all end with it."""

    @functools.wraps(test)
    def run_inside(**fixtures):
        if _INSIDE in os.environ:
            call("ip link set lo up")
            return test(**fixtures)
        namespaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        if os.geteuid() != 0:
            namespaces.append("--map-root-user")
        again = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            f"{test.__code__.co_filename}::{test.__name__}",
        ]
        env = {
            name: value for name, value in os.environ.items() if "proxy" not in name.lower() and "PYTEST" not in name
        }
        # The shell is process 1 there, and collects the orphans.
        command = ["unshare", *namespaces, "sh", "-c", '"$@"; exit $?', "sh", *again]
        result = subprocess.run(
            command, cwd=ROOT, env=env | {_INSIDE: "1"}, capture_output=True, text=True, timeout=1200
        )
        assert result.returncode == 0, result.stdout[-12_000:] + result.stderr
        assert "1 passed" in result.stdout

    return pytest.mark.system(run_inside)


def call(command, *within):
    subprocess.run([*within, *command.split()], check=True)


class Network:
    """A bridge, on which this process has the first address."""

    def __init__(self, processes):
        self._processes = processes
        self._count = 1
        for command in ("link add bridge type bridge", "address add 192.0.2.1/24 dev bridge", "link set bridge up"):
            call(f"ip {command}")

    def add_host(self, private_folder):
        """Return a new host on the bridge. It finds `private_folder` empty, and no other host sees its files there."""
        self._count += 1
        holder = self._processes.spawn(["unshare", "--net", "--mount", "cat"])
        wait_for(lambda: _runs(holder, "cat"), "a namespace")
        host = Host(
            f"192.0.2.{self._count}", f"link{self._count}", ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
        )
        call(f"ip link add {host.link} master bridge up type veth peer name eth0 netns {holder.pid}")
        for command in ("link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up"):
            call(f"ip {command}", *host.within)
        subprocess.run([*host.within, "mount", "-t", "tmpfs", "tmpfs", private_folder], check=True)
        return host


class Host:
    def __init__(self, address, link, within):
        self.address, self.link, self.within = address, link, within

    def set_link(self, state):
        call(f"ip link set {self.link} {state}")


def _runs(process, name):
    return psutil.Process(process.pid).name() == name
