"""Copy the dashboard's libraries and their licences from npm into the package: `python -m scripts.vendor_dashboard`."""

import re
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

VENDOR = Path(__file__).parents[1] / "services/shardfit_aggregator/static/vendor"
PACKAGES = {
    "preact@10.29.8": {
        "dist/preact.module.js": "preact.js",
        "hooks/dist/hooks.module.js": "hooks.js",
        "LICENSE": "preact.txt",
    },
    "htm@3.1.1": {"dist/htm.module.js": "htm.js", "LICENSE": "htm.txt"},
    "chart.js@4.6.4": {"dist/chart.umd.min.js": "chart.js", "LICENSE.md": "chart.txt"},
}


def main():
    VENDOR.mkdir(exist_ok=True)
    for package, files in PACKAGES.items():
        with TemporaryDirectory() as folder:
            subprocess.run(["npm", "pack", "--silent", package], cwd=folder, check=True)
            with tarfile.open(next(Path(folder).iterdir())) as archive:
                for source, name in files.items():
                    text = archive.extractfile(f"package/{source}").read().decode()
                    # A browser finds a package by its name only through an inline script, which the pages forbid.
                    text = text.replace('from"preact"', 'from"./preact.js"')
                    (VENDOR / name).write_text(re.sub(r"//# sourceMappingURL=.*\n?", "", text), encoding="utf-8")


if __name__ == "__main__":
    main()
