import http.server
import io
import shutil
import threading
import zipfile

import pytest
from support import read_pairs

from keras_sod import InputError
from keras_sod.data import duts


def make_archive(shapes, count, extra_member=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for kind, directory in (("images", "DUTS-TE-Image"), ("masks", "DUTS-TE-Mask")):
            for path in sorted((shapes / kind).iterdir())[:count]:
                archive.write(path, f"DUTS-TE/{directory}/{path.name}")
        if extra_member:
            archive.writestr(extra_member, "text")
    return buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch, shapes):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(server.status)
            self.send_header("Content-Length", len(server.body))
            self.end_headers()
            self.wfile.write(server.body[: server.byte_limit])

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.byte_limit, server.status, server.requests = (
            make_archive(shapes, 5),
            None,
            200,
            [],
        )
        server.cache = tmp_path / "a/b/cache"
        server.cache.mkdir(parents=True)
        monkeypatch.setattr(duts, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(duts.platformdirs, "user_cache_path", lambda *_, **__: server.cache)
        monkeypatch.setitem(duts.PAIR_COUNTS, "DUTS-TE", 5)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_duts_is_downloaded_once_and_cached(server, shapes, cli):
    for _ in range(2):
        assert len(read_pairs(duts.locate_dataset("duts", "DUTS-TE"))) == 5
    assert cli("evaluate", "--data=duts", f"--predictions={shapes / 'masks'}")[0] == 0
    assert server.requests == ["/DUTS-TE.zip"]


@pytest.mark.parametrize("failure", ["byte_limit", "status", "count", "size"])
def test_failed_download_leaves_no_files_in_cache(server, shapes, monkeypatch, failure):
    with monkeypatch.context() as patch:
        if failure == "size":
            patch.setattr(duts, "MAX_EXTRACTED_BYTES", 100)
        else:
            name = "body" if failure == "count" else failure
            patch.setattr(
                server,
                name,
                {"byte_limit": 900, "status": 404}.get(failure, make_archive(shapes, 4)),
            )
        with pytest.raises(InputError, match="pass it as `data`"):
            duts.fetch_duts("DUTS-TE")
    assert not [path for path in server.cache.iterdir() if path.suffix != ".lock"]
    assert len(read_pairs(duts.fetch_duts("DUTS-TE"))) == 5


def test_local_duts_directory_takes_precedence_only_with_masks(
    server, shapes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes / "images", "duts")
    assert len(read_pairs(duts.locate_dataset("duts", "DUTS-TE"))) == 5
    shutil.copytree(shapes / "masks", "duts/masks")
    assert len(read_pairs(duts.locate_dataset("duts", "DUTS-TE"))) == 40


def test_archive_members_are_extracted_inside_cache(server, shapes, tmp_path):
    server.body = make_archive(shapes, 5, extra_member="../../../outside.txt")
    duts.fetch_duts("DUTS-TE")
    assert list(tmp_path.rglob("outside.txt")) == [server.cache / "DUTS-TE/outside.txt"]
