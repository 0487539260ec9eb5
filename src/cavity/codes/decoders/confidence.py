"""How sure an answer is, for an engine that does not say."""

import numpy as np

from cavity._core.arrays import Floats
from cavity.codes.code import Code
from cavity.codes.decoders.consensus.method import ConsensusEngine
from cavity.codes.decoders.engine import Answers, Batch


def general_confidence(code: Code, batch: Batch, answers: Answers) -> Floats:
    """About ln of the odds of each answer's observables against their best rival, or -inf for an invalid answer.

    `Consensus` decodes the valid frames again. Its confidence counts for an answer that agrees with it, and against
    one that does not. If the code has no observables, every bit counts as one.
    """
    from scipy.sparse import csr_array, eye_array

    confidence, valid = np.full(batch.frames, -np.inf), np.flatnonzero(answers.valid)
    if not len(valid):
        return confidence
    if not code.observables.shape[0]:
        code = Code(code.matrix, observables=eye_array(code.n, dtype=np.uint8))
    second = ConsensusEngine(code).decode(batch.only(valid))
    assert second.confidence is not None
    flips = (csr_array(answers.bits)[valid] + csr_array(second.bits)) @ code.observables.T
    flips.data &= 1
    odds = np.where(flips.sum(axis=1) > 0, -np.maximum(second.confidence, 0.0), second.confidence)
    confidence[valid] = np.where(second.valid, odds, 0.0)
    return confidence
