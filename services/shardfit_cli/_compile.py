"""`shardfit compile`: runs every kernel once on made-up rows, which leaves it in numba's cache."""

from pathlib import Path
from tempfile import TemporaryDirectory

from shardfit.formats._base import ReadSettings
from shardfit.formats._quotes import scan_quoted
from shardfit.formats._sources import list_files
from shardfit.formats._table import Table
from shardfit.learners._registry import LEARNERS
from shardfit.learners._scoring import Scorer
from shardfit.messages._datasets import BatchRequest, ReadOptions
from shardfit.messages._jobs import TrainingSpec
from shardfit.training._local import train_locally


def compile_kernels() -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        lines = [f"{row},{'abc'[row % 3]},{int(row % 5 > 2)},{row % 7}\n" for row in range(200)]
        path.write_text("number,category,side,amount\n" + "".join(lines))
        table = Table.in_memory(list_files([str(path)]), ReadSettings(options=ReadOptions()))
        for name, line in (("rows.libsvm", "1 qid:1 2:1e-30 1:1\n"), ("rows.vw", "1 tag|a:2 b:1e-30\n")):
            (path := Path(folder) / name).write_text(line)
            Table.in_memory(list_files([str(path)]), ReadSettings(options=ReadOptions()))
    rows = table.read(BatchRequest(start=0, stop=table.schema.rows))
    for learner in LEARNERS:
        for label in ("side", "amount"):
            scorer = Scorer(train_locally(TrainingSpec(label=label, learner=learner), table, table)[0])
            scorer.score(rows)
            scorer.evaluate([rows])
    scan_quoted(b'"a"\n', ",")
