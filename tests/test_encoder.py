import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rca_fab_bench import BenchError, compare, featurizer, load_model, train
from rca_fab_bench.features.cache import EmbeddingCache
from rca_fab_bench.features.encoder import Encoder
from rca_fab_bench.features.tokens import Tokenizer

TEXTS = ["haze after etch", "scratch", "haze after etch", "", "etch etch scratch after haze"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("sentence_transformers")
    import transformers

    folder = tmp_path_factory.mktemp("tiny")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "haze", "after", "etch", "scratch"]
    words += ["ошибка", *"ケア傷"]
    words += [
        start + letter for letter in "ケア\u110b\u1169" for start in ("", "##") if start + letter not in words
    ]
    (folder / "vocab.txt").write_text("\n".join(words))
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    transformers.BertModel(config, add_pooling_layer=False).save_pretrained(folder)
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


def test_joined_features_are_the_ngrams_and_then_the_embedding(folder):
    texts, both = ["haze after etch", "scratch"], featurizer(f"sparse:64+encoder:{folder}")
    ngrams, embedded = (featurizer(name)(texts) for name in ("hashed:64", f"encoder:{folder}"))
    assert np.array_equal(featurizer(both.name)(texts).toarray(), np.c_[ngrams[:, :-1], embedded])
    assert both.n_terms(63 + embedded.shape[1]) == 63


def test_a_cached_call_loads_no_model(folder, cache):
    features = featurizer(f"encoder:{folder}")
    features(TEXTS[:2])
    rows = features(TEXTS)
    script = f"""
import sys
from rca_fab_bench import featurizer
assert featurizer({features.name!r}).losses({TEXTS!r}) == {{}}
assert featurizer('tokens:{folder.as_posix()}')({TEXTS!r}).shape == (5, 128)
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


def test_tokens_by_hand(folder):
    features = featurizer(f"tokens:{folder}:5")
    assert featurizer(features.name) == features
    assert (features.kind, features.pinned, features.pad_id) == ("text", False, 0)
    rows = features(["Scratch", "", "haze after etch etch", "pump \ud800"])
    assert rows.tolist() == [[2, 8, 3, 0, 0], [2, 3, 0, 0, 0], [2, 5, 6, 7, 3], [2, 1, 1, 3, 0]]
    assert (rows.dtype, features([]).shape) == (np.int64, (0, 5))


@given(
    st.lists(st.lists(st.sampled_from(["haze", "Etch", "pump", "傷", "é", ","])).map(" ".join), min_size=1)
)
def test_tokens_and_cuts_are_those_of_transformers(folder, texts):
    import transformers

    tokenizer, features = transformers.AutoTokenizer.from_pretrained(folder), featurizer(f"tokens:{folder}:6")
    for text, row in zip(texts, features(texts), strict=True):
        assert row.tolist() == tokenizer(text, padding="max_length", truncation=True, max_length=6).input_ids
    cut = sum(len(tokenizer(text).input_ids) > 6 for text in texts)
    assert features.losses(texts + ["haze"] * len(texts)).get("texts_cut", 0) == cut


@pytest.mark.parametrize("length", [2, 513])
def test_a_length_that_the_model_cannot_take(folder, length):
    with pytest.raises(BenchError, match="from 3 to 512"):
        featurizer(f"tokens:{folder}:{length}")(TEXTS)


def test_the_network_is_frozen_quiet_and_the_same_each_time(folder, capfd):
    import torch

    features, state = featurizer(f"tokens:{folder}"), torch.get_rng_state()
    first = features.network()
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    second = features.network()
    assert not first.training and "%|" not in capfd.readouterr().err
    for mine, other in zip(first.parameters(), second.parameters(), strict=True):  # the files lack a pooler
        assert torch.equal(mine, other) and mine.data_ptr() != other.data_ptr() and not mine.requires_grad
    assert first(torch.from_numpy(features(TEXTS))).last_hidden_state.shape == (5, 128, 8)


@pytest.mark.parametrize("family", ["encoder", "tokens"])
@pytest.mark.parametrize(
    "text", ["晶圆污染 CMP", "ปนเปื้อน", "오오 오", "ケアケア傷"]
)  # unknown twice, broken, spelled
def test_unreadable_texts_are_counted_and_refused_when_they_are_most(folder, family, text):
    features = featurizer(f"{family}:{folder}")
    assert features.losses([text, "haze"]) == {"texts_unreadable": 1}
    with pytest.raises(BenchError, match=r"cannot read 2 of the 3 texts.*hashed.*multilingual"):
        features.losses([text, "haze", text])


def reports(texts):
    rows = [(f"{text} {i}", "ab"[i % 3 == 0], "pq"[i % 2]) for i, text in enumerate(texts)]
    return pd.DataFrame(rows, columns=["text", "label", "site"])


def test_a_comparison_on_tokens_counts_losses_once_and_keeps_its_floor(folder, monkeypatch):
    def rarer(fed):
        assert fed.gather(lambda client: client.x.is_floating_point()) == [False] * fed.n_clients
        return lambda texts: ["a"] * len(texts)

    calls, losses = [], Tokenizer.losses
    monkeypatch.setattr(Tokenizer, "losses", lambda *arguments: calls.append(1) or losses(*arguments))
    records = reports(["haze " * 9] * 4 + ["ปนเปื้อน"] * 2 + ["etch"] * 54).replace({"a": "b", "b": "a"})
    found = compare(
        records, features=f"tokens:{folder}:8", methods=rarer, epsilons=[], repeats=1, split_near_copies=True
    )
    assert (found.data.texts_cut, found.data.texts_unreadable, len(calls)) == (4, 2, 1)
    assert "Cut 4 texts" in found.notes[0] and "cannot read 2 texts" in found.notes[1]
    accuracies = [each.accuracy.mean for each in (found.overall.federated, found.overall.majority)]
    assert accuracies == pytest.approx([1 / 3, 2 / 3], abs=1e-6)


def test_a_comparison_refuses_unreadable_texts_before_it_embeds_them(folder, monkeypatch):
    monkeypatch.setattr(Encoder, "embed", lambda *_: pytest.fail("embedded"))
    with pytest.raises(BenchError, match="cannot read 12 of the 12"):
        compare(reports(["晶圆污染"] * 12), features=f"encoder:{folder}", split_near_copies=True)


def test_a_script_that_the_model_has_words_in_is_readable(folder):
    assert featurizer(f"encoder:{folder}").losses(["ошибка", "傷", "haze after etch (王伟)", "😀", ""]) == {}


def test_an_encoder_cuts_where_sentence_transformers_does(folder, tmp_path):
    import sentence_transformers

    model = sentence_transformers.SentenceTransformer(str(folder))
    model.max_seq_length = 6
    model.save(str(tmp_path / "short"), create_model_card=False)
    features = featurizer(f"encoder:{tmp_path / 'short'}")
    shorter, full, longer = texts = ["haze " * 3, "haze " * 4, "haze " * 4 + "etch"]
    assert features.losses(texts) == {"texts_cut": 1}
    assert np.allclose(*features([full, longer]), atol=1e-6) and not np.allclose(*features([shorter, full]))


def test_cached_embeddings_need_no_download_to_count_losses(folder, tmp_path, monkeypatch):
    commit = "cd" * 20
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("downloaded"))
    texts = ["haze " * 6, "haze " * 7]
    EmbeddingCache(f"lab/model@{commit}").put(dict.fromkeys(texts, np.ones(8, np.float32)))
    features = featurizer(f"encoder:lab/model@{commit}")
    with pytest.warns(UserWarning, match="not counted"):
        assert features.losses(texts) == {}
    snapshot = shutil.copytree(folder, tmp_path / "models--lab--model" / "snapshots" / commit)
    (snapshot / "sentence_bert_config.json").write_text('{"max_seq_length": 8}')
    assert features.losses(texts) == {"texts_cut": 1}


@pytest.mark.parametrize("terms", ["", "sparse:512+"])
def test_a_model_finds_its_encoder_beside_it_and_holds_no_path(folder, tmp_path, cache, terms):
    trained = train(
        reports(["haze after etch", "scratch"] * 10),
        features=f"{terms}encoder:{folder}",
        out=tmp_path / "model",
    )
    assert str(folder.parent) not in (tmp_path / "model" / "model.json").read_text()
    with pytest.raises(BenchError, match="needs its encoder's folder"):
        load_model(tmp_path / "model")
    shutil.copytree(folder, tmp_path / folder.name)
    assert (load_model(tmp_path / "model").predict_proba(TEXTS) == trained.predict_proba(TEXTS)).all()
    assert not cache.exists()
