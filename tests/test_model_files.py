"""Downloading the published model files, from a local server."""

import functools
import http.server
import shutil
import threading
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio.functional.visqol import mappings
from torch_kudio.learned import nisqa

from .support.corpora import command, corpus_fixture  # noqa: F401
from .support.networks import visqol_models


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for the authors' repositories. Gives its folder, which is empty, and the paths that were asked for."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_error(self, *_):
            pass

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as local:
        for module, name in ((mappings, "REGRESSION"), (mappings, "LATTICE"), (nisqa, "WEIGHTS")):
            published = getattr(module, name)
            url = f"http://127.0.0.1:{local.server_port}/{published.name}"
            monkeypatch.setattr(module, name, published._replace(url=url))
        threading.Thread(target=local.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, requests
        local.shutdown()


def cached_files():
    return list(Path(torch.hub.get_dir(), "torch_kudio").glob("*"))


@pytest.mark.parametrize("options", [{"mode": "audio"}, {"mapping": "lattice"}], ids=["audio", "lattice"])
def test_a_file_is_fetched_once_and_again_if_it_gets_damaged(server, options):
    if "mapping" in options:
        pytest.importorskip("ai_edge_litert")
    folder, requests = server
    shutil.copytree(visqol_models(), folder, dirs_exist_ok=True)
    visqol = functools.partial(tk.visqol, *tk.samples.noisy_pair(1, 1.5), 16_000, resample=False, **options)
    expected = visqol(model=folder)
    assert not requests
    for _ in range(2):
        assert_close(visqol(), expected)
    assert len(requests) == 1

    (file,) = cached_files()
    file.write_bytes(file.read_bytes()[:1000])
    assert_close(visqol(), expected)
    assert len(requests) == 2


def test_nisqa_s_weights_are_fetched(server, oracles):
    pytest.importorskip("librosa")
    folder, requests = server
    shutil.copy(oracles / "nisqa/nisqa.tar", folder)
    assert nisqa.load().about == "weights 7ec4cf937514dd3f" and requests == ["/nisqa.tar"]


def test_a_file_with_another_hash_is_refused_and_not_kept(server):
    (server[0] / mappings.REGRESSION.name).write_text("<html>Sign in to the network</html>")
    with pytest.raises(tk.InputError, match=r"invalid hash.*model=FOLDER"):
        tk.metrics.Score("visqol_audio", 48_000)
    assert not cached_files()


def test_a_failed_download_stops_the_command_before_it_scores(server, corpus, capsys):
    status, out, error = command(capsys, "score clean good --metrics snr,visqol_audio(resample=False)")
    assert (status, out) == (2, "")
    assert "404" in error and "model=FOLDER" in error


def test_the_exponential_mapping_needs_no_file(server):
    assert tk.visqol(*tk.samples.noisy_pair(1, 1.5), 16_000) > 1 and not server[1]
