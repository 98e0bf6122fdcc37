"""Format 1 of the sampled classifiers and the engine's results.

They held public classes only, whose attributes are today's.
"""

from sk_tempered._storage.migration.format1.registry import public

public(
    "saem._ard.ARDLogisticSAEM",
    "saem._langevin.LangevinLogisticRegression",
    "saem._model.LatentModel",
    "saem._posterior.SampledPosterior",
    "saem._result.SAEMResult",
    "saem._result.Trace",
    "saem._schedule.PowerDecay",
)
