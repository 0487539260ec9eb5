"""What a result works out on demand, for an engine that gives only sparse bits."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse

import cavity as cv
from cavity import codes
from cavity._core import budget
from cavity.codes.decoders.engine import Answers, Engine, Method

MATRIX = codes.regular(600, 3, 6, rng=0).matrix
CODE = codes.Code(MATRIX, priors=0.02, observables=np.arange(600) % np.array([[2], [3], [601]]) > 0)


@dataclass(frozen=True)
class Bare(Method):
    dense: bool = False

    def engine(self, code):
        return BareEngine(codes.MinSum().engine(code), self.dense)


class BareEngine(Engine):
    def __init__(self, inner, dense):
        self.inner, self.dense = inner, dense

    def decode(self, batch):
        found = self.inner.decode(batch)
        return Answers(found.bits if self.dense else sparse.csr_array(found.bits), found.valid, found.sweeps)

    def confidence(self, batch, answers):
        parts = batch.syndromes, answers.bits, answers.observables, answers.valid[:, None]
        return sum(part.sum(axis=1).astype(float) for part in parts)


def shots_of(rng, count):
    return CODE.syndrome(rng.random((count, CODE.n)) < 0.02)


@pytest.mark.parametrize("pick", [0, slice(0), slice(1), slice(None)])
def test_sparse_bits_give_the_dense_results(rng, pick):
    shots, priors = shots_of(rng, 30)[pick], np.where(np.arange(600) < 400, 0.98, 0.02)
    ours, expected = (codes.Decoder(CODE, m).decode_syndromes(shots, priors=priors) for m in (Bare(), codes.MinSum()))
    for name in ("errors", "observables", "llrs", "valid", "sweeps"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name), strict=True)
    assert np.array_equal(ours.observables, ours.errors @ CODE.observables.toarray().T.astype(int) % 2)


@pytest.mark.parametrize("method", [Bare(), Bare(dense=True)])
@pytest.mark.parametrize("pick", [0, slice(None)])
def test_later_work_does_not_see_later_changes(rng, method, pick):
    decoder, shots, priors = codes.Decoder(CODE, method), shots_of(rng, 20)[pick], np.full(600, 0.02)
    llrs = rng.normal(2, 2, (20, 600))[pick]
    first = decoder.decode_syndromes(shots, priors=priors)
    expected = first.llrs, first.confidence, decoder.decode(llrs).llrs
    out, frames = decoder.decode_syndromes(shots, priors=priors), decoder.decode(llrs)
    for array in (shots, priors, llrs, out.errors, out.observables, np.asarray(out.valid)):
        array[...] = 0
    for found, wanted in zip((out.llrs, out.confidence, frames.llrs), expected, strict=True):
        assert np.array_equal(found, wanted)


def test_a_pickle_holds_only_what_later_work_needs(rng):
    code = codes.Code(MATRIX, priors=0.02, observables=CODE.observables)
    decoder, shot = codes.Decoder(code, Bare()), shots_of(rng, 1)[0]
    out = decoder.decode_syndromes(shot, progress=lambda *_: None)
    size = len(pickle.dumps(out))
    assert size < len(pickle.dumps(code)) + 5000
    assert code.k
    assert len(pickle.dumps(out)) == size
    copy = pickle.loads(pickle.dumps(out))
    assert copy.confidence == out.confidence
    assert np.array_equal(copy.llrs, out.llrs)
    assert len(pickle.dumps(codes.Decoder(code, codes.MinSum()).decode(np.ones(600)))) < 5 * 600 + 1000


def test_arrays_made_on_demand_respect_memory(rng, monkeypatch):
    decoder, shots = codes.Decoder(CODE, Bare()), shots_of(rng, 2000)
    out = decoder.decode_syndromes(shots)
    monkeypatch.setattr(budget, "installed_memory", lambda: 1e6)
    assert out.observables.shape == (2000, 3)
    for name in ("errors", "llrs"):
        with pytest.raises(cv.TooLargeError, match="decode fewer at a time"):
            getattr(out, name)


def test_without_keep_llrs_there_are_none(rng):
    decoder = codes.Decoder(CODE, Bare())
    assert decoder.decode_syndromes(shots_of(rng, 2), keep_llrs=False).llrs is None
    assert decoder.decode(np.ones(600), keep_llrs=False).llrs is None
