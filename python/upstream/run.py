"""Runs the tests in `datafusion`'s source distribution, on the stock wheel and on ours.

On ours they run twice: with no context registered, and with every one. It fails if a test that
passes on stock does not pass there.
"""

import importlib.metadata
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from urllib.request import Request, urlopen
from xml.etree import ElementTree

INDEX = "https://pypi.org/simple/datafusion/"
WHEELS = ["stock", "unregistered", "registered"]


def unpack_source(folder: Path) -> Path:
    name = f"datafusion-{importlib.metadata.version('datafusion')}"
    with urlopen(Request(INDEX, headers={"Accept": "application/vnd.pypi.simple.v1+json"})) as page:
        urls = {file["filename"]: file["url"] for file in json.load(page)["files"]}
    with urlopen(urls[f"{name}.tar.gz"]) as download:
        content = io.BytesIO(download.read())
    with tarfile.open(fileobj=content) as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def outcomes(source: Path, wheel: str) -> dict[str, str | None]:
    """For each test, why it did not pass, or None if it did."""
    report = source / f"{wheel}.xml"
    path = os.pathsep.join([str(source / "python"), str(Path(__file__).resolve().parent)])
    subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "plugin", f"--junitxml={report}", "python"],
        cwd=source,
        env={**os.environ, "PYTHONPATH": path, "UPSTREAM_WHEEL": wheel},
        stdout=subprocess.DEVNULL,
        check=False,
    )
    return {
        case.attrib["name"]: next((fault.text or fault.tag for fault in case), None)
        for case in ElementTree.parse(report).iter("testcase")
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = unpack_source(Path(folder))
        # The copy has no native module, so it borrows the stock wheel's.
        for file in importlib.metadata.files("datafusion") or []:
            if file.name.startswith("_internal."):
                (source / "python" / file).symlink_to(file.locate())
        results = {wheel: outcomes(source, wheel) for wheel in WHEELS}

    passing = [test for test, fault in results["stock"].items() if fault is None]
    regressions = [
        f"{wheel}: {test}\n{fault}"
        for wheel, faults in results.items()
        for test in passing
        if (fault := faults.get(test, "It did not run."))
    ]
    for wheel, faults in results.items():
        print(f"{wheel}: {list(faults.values()).count(None)} of {len(faults)} pass")
    if regressions or not passing:
        raise SystemExit("\n\n".join(regressions) or "No test passes on stock.")


if __name__ == "__main__":
    main()
