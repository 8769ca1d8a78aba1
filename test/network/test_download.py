"""The real huggingface_hub client against a hub on this machine."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, file_download

from transfusion_py.network import published


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        *_, revision, name = self.path.split("/")
        body = self.server.files.get(name) if revision == "v2.1" else None
        self.send_response(403 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("ETag", hashlib.md5(body or b"").hexdigest())
        self.send_header("X-Repo-Commit", "8" * 40)
        self.end_headers()
        return name, body or b""

    def do_GET(self):
        name, body = self.do_HEAD()
        self.server.requests.append(name)
        if name == self.server.cut:  # half of it once, and then nothing
            body = body[: len(body) // 2] if self.server.requests.count(name) == 1 else b""
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(probe, monkeypatch):
    files = {file.name: file.read_bytes() for file in probe.iterdir() if file.is_file()}
    files[published.REMAPPER_FILE] = b"/**: {ros__parameters: {}}"
    for name, body in files.items():
        monkeypatch.setitem(published.SHA256, name, hashlib.sha256(body).hexdigest())
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requests, server.cut = files, [], None
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            address + "/{repo_id}/resolve/{revision}/{filename}",
        )
        monkeypatch.setattr(file_download.time, "sleep", lambda _: None)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(home):
    return home / "autoware_data/ml_models/lidar_transfusion"


def test_the_files_are_fetched_once(hub, cli, folder):
    assert str(folder) in cli("model", "download").out
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == hub.files
    cli("model", "download")
    assert sorted(name for name in hub.requests if name in hub.files) == sorted(hub.files)


def test_naming_the_model_fetches_it(hub, cli, folder):
    assert cli("model", "info", "autoware", "--json").json["file"] == str(
        folder / "transfusion.onnx"
    )


@pytest.mark.parametrize(
    ("fault", "words"), [("hash", "SHA-256"), ("cut", "Cannot download"), ("refused", "403")]
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(hub, cli, folder, fault, words):
    whole = hub.files["transfusion.onnx"]
    hub.files["transfusion.onnx"] = {"hash": whole[::-1], "cut": whole, "refused": None}[fault]
    hub.cut = "transfusion.onnx" if fault == "cut" else None
    failed = cli("model", "download", check=False)
    assert failed.status == 2
    assert words in failed.err.splitlines()[-1]
    assert not folder.exists()
    hub.files["transfusion.onnx"], hub.cut = whole, None
    cli("model", "download")
    assert (folder / "transfusion.onnx").read_bytes() == whole


def test_another_file_in_the_folder_is_not_overwritten(hub, refusal, tmp_path):
    (tmp_path / "transfusion.onnx").write_text("mine")
    assert "left as it is" in refusal("model", "download", "-o", tmp_path)
    assert (tmp_path / "transfusion.onnx").read_text() == "mine"


def test_a_full_disk_is_named_and_leaves_nothing(hub, refusal, full_disk, folder):
    with full_disk(len(hub.files["transfusion.onnx"]) // 2):
        line = refusal("model", "download")
    assert "Make room" in line
    assert not folder.exists()
