import pytest

from caliban.artifacts.bucket import Bucket
from tests.support.stores import CloudStorage, new_s3_store


@pytest.fixture(params=["folder", "gs", pytest.param("s3", marks=pytest.mark.full)])
def bucket(request, tmp_path, monkeypatch):
    if request.param == "folder":
        (tmp_path / "store").mkdir()
        yield Bucket(str(tmp_path / "store"))
    elif request.param == "s3":
        yield Bucket(new_s3_store(monkeypatch))
    else:
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT", str(tmp_path / "key.json"))
        with CloudStorage(tmp_path / "key.json") as server:
            yield Bucket("gs://lab/store")
            server.shutdown()
