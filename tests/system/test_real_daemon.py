"""A stream's TCP port beside `vw --daemon` itself, which listens on every address and so runs only in a namespace."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest

import shardfit
from tests.support.cluster import wait_for
from tests.support.daemons import netcat
from tests.support.isolation import isolated
from tests.unit.learners.linear.oracle import random_lines
from tests.unit.streams.test_daemon_protocol import AS_VOWPAL_WABBIT, START

# `python -m vowpalwabbit` reads examples only if it is given a file.
VOWPAL_WABBIT = """
import os, sys, vowpalwabbit
os.chdir(sys.argv[1])  # where it saves
vowpalwabbit.Workspace(arg_list=["--daemon", "--foreground", "--num_children=1", "--quiet", *sys.argv[2:]]).run_parser()
"""
# Our settings, its flags, and the labels.
MODELS = [
    ({"params": {"interactions": "ab"}}, "-q ab", None),
    ({"params": {"loss": "logistic", "link": "logistic"}}, "--loss_function logistic --link logistic", [-1, 1]),
    ({"params": {"solver": "ftrl"}}, "--ftrl", None),
    ({"classes": 3}, "--oaa 3", [1, 2, 3]),
]


def ask_if_listening(port, text):
    with suppress(ConnectionRefusedError):
        return netcat(port, text)


@isolated
def test_both_programs_give_the_same_answers(own_cluster, tmp_path):
    own_cluster.start(workers=1)
    ports = count(20_000)

    def ask_both(text, flags="", **settings):
        port = next(ports)
        command = [sys.executable, "-c", VOWPAL_WABBIT, tmp_path, f"--port={port}", *flags.split()]
        with subprocess.Popen(command, start_new_session=True) as program:
            try:
                theirs = wait_for(lambda: ask_if_listening(port, text), "Vowpal Wabbit")
            finally:
                os.killpg(program.pid, signal.SIGKILL)  # with the child that it has forked
        with shardfit.Sender(f"like{port}", url=own_cluster.url, **settings) as sender:
            return netcat(sender.start_daemon(0).port, text), theirs

    for case, (text, expected) in AS_VOWPAL_WABBIT.items():
        assert ask_both(START + text) == (b"0\n0.506931\n" + expected,) * 2, case

    for settings, flags, labels in MODELS:
        text = "\n".join(random_lines(2000, 0, labels)).encode()
        if "classes" in settings:
            text = text.replace(b" 0.25 0.5 ", b" 0.25 ")  # with --oaa, a base prediction ends its connection
        ours, theirs = (
            [line.partition(b" ") for line in one.splitlines()] for one in ask_both(text, flags, **settings)
        )
        assert len(ours) == 2000
        assert [tag for _, _, tag in ours] == [tag for _, _, tag in theirs]
        # It computes in float32, and approximates the logistic update.
        assert [float(one[0]) for one in ours] == pytest.approx([float(one[0]) for one in theirs], abs=1e-4), flags
