"""Benchmarks of the artifact store, on the test bed's S3 server."""

import os
import sys
import time

from benchmarks.bench import Bench, show

_SMALL_FILES = 2_000
# Each of these is a whole program, which gets a store's URL, a folder and an empty folder.
_START = """import sys
from pathlib import Path
url, old, new = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
"""
_LIBRARY = f"""{_START}import obstore
store = obstore.store.from_url(url, client_options={{"allow_http": True, "timeout": "10m"}})
"""
_LIBRARY_UP = f"{_LIBRARY}for path in old.iterdir(): store.put(f'plain/{{path.name}}', path)"
_LIBRARY_DOWN = f"""{_LIBRARY}for path in old.iterdir():
    with open(new / path.name, "wb") as file:
        file.writelines(store.get(f"plain/{{path.name}}"))
"""
_OURS = f"""{_START}from caliban.artifacts import bucket, outputs
stored = outputs.StoredOutputs(bucket.Bucket(url), "outputs")
"""
_OURS_UP = f"{_OURS}stored.upload(old, outputs.describe(old, [p.name for p in old.iterdir()]))"
_OURS_DOWN = f"{_OURS}stored.download(stored.entries(), new)"


def artifact_store(bench: Bench) -> None:
    """Outputs to and from S3, beside obstore alone, one file at a time (needs the test bed)"""
    key_id, _, secret = os.environ["TESTBED_S3_LOGIN"].partition(":")
    bench.environ |= {
        "AWS_ENDPOINT_URL": os.environ["TESTBED_S3"],
        "AWS_ACCESS_KEY_ID": key_id,
        "AWS_SECRET_ACCESS_KEY": secret,
    }
    _compare(bench, "1 GB", count=1, megabytes=1000)
    _compare(bench, f"{_SMALL_FILES:,} files", count=_SMALL_FILES, megabytes=0.01)


def _compare(bench: Bench, title: str, count: int, megabytes: float) -> None:
    url = f"s3://lab/benchmark-{time.time_ns()}"
    old, new = (bench.project.with_name(f"{name}-{count}") for name in ("old", "new"))
    old.mkdir()
    new.mkdir()
    for number in range(count):
        with open(old / str(number), "wb") as file:
            for _ in range(100):
                file.write(os.urandom(int(megabytes * 10_000)))
    directions = {"up": (_LIBRARY_UP, _OURS_UP), "down": (_LIBRARY_DOWN, _OURS_DOWN)}
    for direction, programs in directions.items():
        costs = []
        for program in programs:
            os.sync()  # So that neither pays for the other's writes.
            costs.append(bench.measure(sys.executable, "-c", program, url, str(old), str(new)))
            for path in new.iterdir():
                path.unlink()
        for name, cost in zip(("obstore", "Caliban"), costs, strict=True):
            note = f"{cost.seconds / costs[0].seconds:.2f}x, {cost.megabytes:.0f} MB"
            show(f"{title} {direction}, {name}", cost.seconds, note)
    bucket = f"{_OURS}store = bucket.Bucket(url)\n"
    clear = f"{bucket}store.delete_under('plain'); store.delete_under('outputs')"
    bench.measure(sys.executable, "-c", clear, url, ".", ".")
