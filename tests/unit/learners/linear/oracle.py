"""Seeded files of Vowpal Wabbit's text, and what it and a stream's host each predict for them."""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

import vowpalwabbit

from shardfit.messages.streams import Batch, StreamSettings
from shardfit.streams.host import StreamHost
from shardfit.streams.initial_model import open_model


def random_lines(count, seed, labels=None):
    """With importances, bases, tags, scales, categories, repeated features and unlabelled lines."""
    draw, lines = random.Random(seed), []
    for number in range(count):
        spaces, signal = [], 0.0
        for space in draw.sample(["", "a", "apple:0.5", "b", "c"], draw.randint(1, 4)):
            features = [(draw.randrange(12), round(draw.uniform(-1, 2), 3)) for _ in range(draw.randint(0, 4))]
            signal += sum((name % 3 - 1) * value for name, value in features)
            written = [draw.choice([f"x{name}:{value}", f"{name}:{value}", f"k{name}:red"]) for name, value in features]
            spaces.append(" ".join([f"|{space}", *written]))
        signal += draw.gauss(0, 0.5)
        label = (
            labels[min(max(round(signal + (len(labels) - 1) / 2), 0), len(labels) - 1)] if labels else f"{signal:.3f}"
        )
        head = draw.choice([[label]] * 6 + [[label, 2.5], [label, 0.25, 0.5], []])
        lines.append(" ".join([*map(str, head), draw.choice(["", f"'t{number} "])]) + " ".join(spaces))
    return lines


def ask_vowpal_wabbit(lines, flags, then=None):
    """Its progressive predictions, or with `then` those for other lines afterwards."""
    with TemporaryDirectory() as folder:
        data, out, model = (str(Path(folder) / name) for name in ("data", "out", "model"))
        Path(data).write_text("\n".join(lines) + "\n")
        vowpalwabbit.Workspace(arg_list=["--quiet", "-d", data, "-p", out, "-f", model, *flags.split()]).finish()
        if then:
            Path(data).write_text("\n".join(then) + "\n")
            vowpalwabbit.Workspace(arg_list=["--quiet", "-d", data, "-p", out, "-i", model, "-t"]).finish()
        return [float(line.split()[0]) for line in Path(out).read_text().splitlines()]


def open_host(start=None, classes=None, columns=None, label=None, **params):
    return StreamHost(*open_model(StreamSettings(params=params, classes=classes, columns=columns, label=label), start))


def batch_of(content, form="vw", **options):
    text = content if isinstance(content, bytes) else "\n".join(content).encode()
    return Batch(form=form, content=text, **options)
