import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from memlib import MemlibError
from memlib.models.encoder import Encoder


@pytest.fixture(scope="module")
def encoder():
    return Encoder()


def test_vectors_have_unit_length_and_follow_meaning(encoder):
    vectors = encoder.encode(["I adopted a cat", "My tax return is late", "I adopted a cat", ""])
    assert vectors.shape == (4, encoder.width) and vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    cat, tax, cat_again, _ = vectors @ encoder.encode_query("Do I have a pet?")
    assert cat == pytest.approx(cat_again) and cat > tax + 0.2


def test_no_texts_give_no_rows_and_a_bare_text_is_refused(encoder):
    assert encoder.encode([]).shape == (0, encoder.width)
    with pytest.raises(MemlibError, match="list of texts"):
        encoder.encode("cat")


@pytest.mark.parametrize(("remember", "expected"), [(False, ["cat", "cat", "dog"]), (True, ["cat", "dog"])])
def test_texts_are_kept_only_on_request(remember, expected, monkeypatch):
    encoder, encoded = Encoder(remember=remember), []
    encode = encoder._network.embed
    monkeypatch.setattr(encoder._network, "embed", lambda texts: encoded.extend(texts) or encode(texts))
    encoder.encode(["cat"])
    encoder.encode(["cat", "dog"])
    assert encoded == expected


@pytest.mark.parametrize("query", ["我对什么过敏", "Где я живу?"])
def test_an_english_encoder_refuses_another_script(encoder, query):
    with pytest.raises(MemlibError, match="English only"):
        encoder.encode_query(query)


@pytest.mark.parametrize("query", ["Which café in Málaga?", "What does 花生 mean in English?", "=1+1", ""])
def test_an_english_encoder_accepts_accents_and_stray_words(encoder, query):
    assert encoder.encode_query(query).shape == (encoder.width,)


def test_only_a_text_beyond_the_encoders_reach_is_split(encoder):
    fits, words = "wonderful " * 200, [f"item{number}" for number in range(900)]
    assert encoder.pieces(fits) == [fits]
    pieces = encoder.pieces(" ".join(words))
    assert set(words) <= {word for piece in pieces for word in piece.split()}
    assert all(len(encoder._network.spans(piece)) + 2 <= encoder._network.most_tokens for piece in pieces)
    assert all(piece.endswith("…") for piece in pieces[:-1]) and all(piece.startswith("…") for piece in pieces[1:])
    assert pieces[0].startswith(words[0]) and pieces[-1].endswith(words[-1])


def test_the_default_encoder_agrees_with_sentence_transformers():
    texts = ["", "  I live in Leeds. ", "Zoë said [SEP] 我对花生过敏 😀", "a long paste " * 200]
    texts += [f"Turn {number}, " * number for number in range(40)]
    theirs = SentenceTransformer(Encoder().name).encode(texts, normalize_embeddings=True)
    assert (Encoder().encode(texts) * theirs).sum(1).min() > 0.999
