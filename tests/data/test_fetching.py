import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bundlebench import DataError, fetch, load
from bundlebench.data import PublicDataset, read_table
from bundlebench.interfaces import Tables

CONTENT = b"bundle,item\n" + b"".join(b"%d,%d\n" % (b, i) for b in range(9) for i in (b, b + 1))
SHA256 = "sha256:" + hashlib.sha256(CONTENT).hexdigest()
WHOLE = (200, CONTENT, len(CONTENT))
FAILURES = {
    "cut short": (200, CONTENT[:30], len(CONTENT)),
    "not found": (404, b"absent", 6),
    "an error page": (200, b"<html>Busy</html>", 17),
}


@pytest.fixture
def served(monkeypatch):
    """Makes a dataset whose source is a server on loopback, which gives these replies in turn."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    queue = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = queue.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    def serve(replies, checksum=SHA256):
        class Served(PublicDataset):
            name = "served"
            source = f"http://127.0.0.1:{server.server_port}"
            files = {"kits.csv": checksum}
            unsent = queue

            def read(self, paths):
                return Tables(read_table(paths["kits.csv"], ["bundle", "item"]))

        queue.extend(replies)
        return Served

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield serve
        server.shutdown()


def test_an_absent_dataset_is_fetched_once_despite_failures(served, tmp_path):
    dataset = served([FAILURES["cut short"], FAILURES["not found"], WHOLE, WHOLE])
    assert not dataset.at_hand(tmp_path)
    assert len(load(dataset, tmp_path).bundles) == 9
    assert dataset.at_hand(tmp_path)
    assert fetch(dataset, tmp_path) == [tmp_path / "served" / "kits.csv"]
    assert dataset.unsent == [WHOLE]


@pytest.mark.parametrize(
    ("reply", "checksum"), [*((reply, None) for reply in FAILURES.values()), ((200, b"other", 5), SHA256)]
)
def test_a_failed_download_leaves_nothing_and_says_where_files_go(served, tmp_path, reply, checksum):
    with pytest.raises(DataError, match=f"by hand, put these files in {tmp_path / 'served'}: kits.csv"):
        fetch(served([reply] * 3, checksum), tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_file_placed_by_hand_is_verified_by_its_blob_hash_and_never_replaced(served, tmp_path):
    # `echo hello | git hash-object --stdin`
    dataset = served([WHOLE], "git:ce013625030ba8dba906f756967f9e9ca394464a")
    path = tmp_path / "served" / "kits.csv"
    path.parent.mkdir()
    path.write_bytes(b"hello\n")
    assert fetch(dataset, tmp_path) == [path]
    path.write_bytes(b"edited\n")
    with pytest.raises(DataError, match=r"kits\.csv fails its checksum"):
        fetch(dataset, tmp_path)
    assert path.read_bytes() == b"edited\n"


def test_a_read_only_data_folder_sends_downloads_to_the_cache(served, tmp_path, monkeypatch):
    # File modes would not stop a superuser.
    monkeypatch.setattr("bundlebench.data.download.is_writable", lambda folder: False)
    dataset = served([WHOLE])
    assert fetch(dataset, tmp_path / "data") == [tmp_path / "cache" / "datasets" / "served" / "kits.csv"]
    assert dataset.at_hand(tmp_path / "data") and not (tmp_path / "data").exists()
