"""Deep views with real models from the hub, and with tiny ones saved to a folder."""

import json
import re
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.datasets import load_sample_images

from klnp_spark.errors import InputError, PlatformError
from klnp_spark.media import deep, models

TEMPLE, FLOWER = load_sample_images().images
needs_extra = pytest.mark.skipif(not deep.available(), reason="needs the deep extra")


@pytest.fixture
def folder(tmp_path):
    """A tiny classifier, which like most on the hub has no pooler."""
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    transformers.set_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def hub(monkeypatch):
    """A local hub that has nothing, and gives the reason that the test sets."""
    from huggingface_hub import constants

    class Handler(BaseHTTPRequestHandler):
        reason = "RepoNotFound"

        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", self.reason)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        yield Handler
        server.shutdown()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_asking_for_the_extra_imports_nothing_heavy():
    code = "import sys, klnp_spark.media.deep as d; d.available(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "transformers", "huggingface_hub"} & set(loaded)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert not deep.available()
    with pytest.raises(PlatformError, match=r"pip install .*\[deep\]"):
        deep.identify("dinov2")
    with pytest.raises(PlatformError, match="on the executors"):
        deep.embed_pictures(models.Model("a/b", "0" * 40, 8, False), [TEMPLE])


@needs_extra
def test_dinov2_agrees_with_the_transformers_pipeline():
    from transformers import pipeline

    model = deep.identify("dinov2")
    assert (model.name, model.width, model.has_text) == ("facebook/dinov2-small", 384, False)
    assert re.fullmatch("[0-9a-f]{40}", model.revision)
    boxed = np.pad(FLOWER, ((60, 60), (0, 0), (0, 0)))
    pictures = [TEMPLE[:1, :1], TEMPLE[:3, :3], TEMPLE[:1].repeat(20, 1), boxed, TEMPLE]
    vectors = deep.embed_pictures(model, iter(pictures))
    assert vectors.shape == (5, 384) and vectors.dtype == np.float32
    assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)

    extract = pipeline("image-feature-extraction", model.name, pool=True, device="cpu")
    for vector, picture in zip(vectors[3:], (FLOWER, TEMPLE), strict=True):
        (expected,) = extract(Image.fromarray(picture))
        assert vector @ expected / np.linalg.norm(expected) > 0.998  # bfloat16 is this close
    with pytest.raises(InputError, match="Add the view siglip"):
        deep.embed_concepts(model, ["boat"])


@needs_extra
def test_siglip_matches_names_to_pictures():
    model = deep.identify("siglip")
    assert (model.width, model.has_text) == (768, True)
    names = ["chinese temple", "orange flower", "A photo of Chinese_Temple", "boat " * 200]
    words = deep.embed_concepts(model, names)
    assert_allclose(np.linalg.norm(words, axis=1), 1, atol=1e-5)
    assert words[0] @ words[2] > 0.9999
    temple, flower = deep.embed_pictures(model, [TEMPLE, FLOWER]) @ words.T
    assert temple[0] > 0.05 + max(temple[1], temple[3], flower[0])
    assert flower[1] > 0.05 + max(flower[0], flower[3], temple[1])
    assert deep.embed_concepts(model, []).shape == deep.embed_pictures(model, []).shape == (0, 768)


@needs_extra
@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_classifier_in_a_folder_gives_its_class_token(folder, monkeypatch, bfloat16):
    import torch
    from transformers import pipeline

    extract = pipeline("image-feature-extraction", str(folder), device="cpu")
    expected = np.array(extract(Image.fromarray(TEMPLE))[0][0])
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": bfloat16})
    monkeypatch.chdir(folder.parent)
    model = deep.identify(folder.name)
    assert (model.name, model.width) == (str(folder), 16)

    seen, before = set(), torch.get_num_threads()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda layer, *_: seen.update(
            (torch.get_num_threads(), p.dtype) for p in layer.parameters()
        )
    ):
        (vector,) = deep.embed_pictures(model, [TEMPLE], threads=before + 1)
    assert_allclose(vector, expected / np.linalg.norm(expected), atol=0.02 if bfloat16 else 1e-5)
    assert seen == {(before + 1, torch.bfloat16 if bfloat16 else torch.float32)}
    assert torch.get_num_threads() == before


@needs_extra
def test_a_folder_is_loaded_once_and_must_not_change(folder):
    model = deep.identify(str(folder))
    edit_config(folder, hidden_act="relu")
    assert deep.embed_pictures(model, [TEMPLE]).shape == (1, 16)
    assert deep.identify(str(folder)).revision != model.revision
    with pytest.raises(InputError, match="has changed"):
        deep.embed_pictures(model, [TEMPLE], gpu="0")  # another device loads it afresh


@needs_extra
def test_unusable_folders_are_refused(folder):
    with pytest.raises(InputError, match=r"no config\.json"):
        deep.identify(str(folder / "absent"))
    edit_config(folder, num_hidden_layers=2)
    with pytest.raises(InputError, match="lack the weights"):
        deep.identify(str(folder))
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be used"):
        deep.identify(str(folder))


@needs_extra
def test_a_models_own_code_is_not_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"})
    with pytest.raises(InputError, match="own code is never run"):
        deep.identify(str(folder))
    assert not (folder / "ran").exists()


@needs_extra
def test_unknown_models_and_revisions(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10**9)  # as for a mirror
    with pytest.raises(InputError, match="Did you mean 'dinov2'"):
        deep.identify("dino2")
    with pytest.raises(InputError, match="no model 'not a name'"):
        deep.identify("not a name")
    hub.reason = "RevisionNotFound"
    with pytest.raises(InputError, match="no longer has revision 0000"):
        deep.embed_pictures(models.Model("a/b", "0" * 40, 8, False), [TEMPLE])


@needs_extra
def test_without_a_network_only_cached_models_work(monkeypatch):
    model = deep.identify("dinov2")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert deep.identify("dinov2") == model
    with pytest.raises(PlatformError, match="cannot be reached"):
        deep.embed_pictures(replace(model, revision="0" * 40), [TEMPLE])
