"""`shardfit backup` and `shardfit restore`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shardfit_cli.flags import Url
from shardfit_cli.output import check_destination


def backup(out: Annotated[Path, Option(metavar="FILE", help="Where to save it, as a zip.")], url: Url = None) -> None:
    """Save a running cluster's models, aliases, jobs, stores and streams."""
    from shardfit.client.session import connect

    check_destination(out, [])
    with closing(connect(url)) as client:
        client.save_backup(out)
    print(f"Saved the backup to {out}. It holds no data sets.")


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="What `shardfit backup` saved.")],
    state: Annotated[
        Path, Option(metavar="DIR", envvar="SHARDFIT_STATE", help="A folder that holds no cluster's state yet.")
    ] = Path("shardfit-state"),
) -> None:
    """Unpack a backup into a state folder, for `shardfit up` or `shardfit aggregator`."""
    from shardfit_aggregator.operations import backup

    manifest = backup.restore(file, state)
    print(f"Restored the backup of {manifest.created_at:%Y-%m-%d %H:%M:%S} UTC. Start the cluster with --state {state}")
