import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from rca_fab_bench import BenchError, featurizer
from rca_fab_bench.features.cache import EmbeddingCache

TEXTS = ["haze after etch", "scratch", "haze after etch", "", "etch etch scratch after haze"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("sentence_transformers")
    import transformers

    folder = tmp_path_factory.mktemp("tiny")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "haze", "after", "etch", "scratch"]
    (folder / "vocab.txt").write_text("\n".join(words))
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_rows_are_the_models_mean_token_vectors_and_nothing_is_cached_unasked(folder, cache):
    import transformers

    features = featurizer(f"encoder:{folder}", cache=False)
    rows = pickle.loads(pickle.dumps(features))(TEXTS)
    assert (features.kind, rows.dtype, features([]).shape) == ("encoder", np.float32, (0, 9))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)
    for text, row in zip(TEXTS, rows, strict=True):
        mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach().numpy()
        np.testing.assert_allclose(row, [*mean / np.linalg.norm(mean), 1], atol=1e-5)
    assert len(np.unique(rows, axis=0)) == 4
    assert not cache.exists()


def test_a_cached_call_loads_no_model(folder, cache):
    features = featurizer(f"encoder:{folder}")
    features(TEXTS[:2])
    rows = features(TEXTS)
    script = f"""
import sys
from rca_fab_bench import featurizer
sys.stdout.buffer.write(featurizer({features.name!r})({TEXTS!r}).tobytes())
sys.exit(bool({{"torch", "transformers", "sentence_transformers", "huggingface_hub"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == rows.tobytes()
    (database,) = cache.rglob("*.sqlite")
    assert b"haze" not in database.read_bytes()


def test_a_changed_folder_is_another_model(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    before = featurizer(f"encoder:{copy}")
    assert featurizer(before.name) == before
    (copy / "vocab.txt").write_text("other")
    assert featurizer(f"encoder:{copy}").name != before.name
    for stale in lambda: featurizer(before.name), lambda: before(TEXTS):
        with pytest.raises(BenchError, match="have changed"):
            stale()


def test_a_folder_without_a_model(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(BenchError, match="Cannot load the encoder"):
        featurizer(f"encoder:{tmp_path / 'empty'}")(TEXTS)


def test_a_hub_name_is_pinned_to_the_downloaded_commit(tmp_path, monkeypatch):
    commit = "ab" * 20
    repository = tmp_path / "models--lab--model"
    for name, content in {"refs/main": commit, f"snapshots/{commit}/modules.json": "[]"}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(content)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert featurizer("encoder:lab/model").name == f"encoder:lab/model@{commit}"
    with pytest.raises(BenchError, match="could be fetched"):
        featurizer("encoder:lab/other")


def test_concurrent_writers_lose_nothing_and_agree():
    script = """
import sys
import numpy as np
from rca_fab_bench.features.cache import EmbeddingCache
mine = np.full(4, int(sys.argv[1]), np.float32)
for i in range(20):
    print(EmbeddingCache("model").put({f"shared {i}": mine, f"{sys.argv[1]} {i}": mine})[f"shared {i}"][0])
"""
    command = [sys.executable, "-W", "error", "-c", script]
    writers = [subprocess.Popen([*command, str(n)], stdout=subprocess.PIPE) for n in range(4)]
    assert len({writer.communicate()[0] for writer in writers}) == 1
    texts = [f"{n} {i}" for n in range(4) for i in range(20)]
    stored = EmbeddingCache("model").get(texts)
    assert [stored[text][0] for text in texts] == [int(text[0]) for text in texts]
    assert not EmbeddingCache("another model").get(texts)


def test_a_damaged_cache_costs_only_time(folder, cache):
    features = featurizer(f"encoder:{folder}")
    rows = features(TEXTS)
    next(cache.rglob("*.sqlite")).write_bytes(b"not a database" * 100)
    with pytest.warns(UserWarning, match="safe to delete"):
        np.testing.assert_allclose(features(TEXTS), rows, atol=1e-6)
