"""Estimates means over seeds, and differences between them. docs/methods.md has the methods.

Welch's degrees of freedom are capped by the smaller side. The paired test also takes three or more
pairs of single runs, with three or more seeds among them. The pooled tests need sides of about
equal size. Where a seed favours the same side in every pair, that variance is added, with the
degrees of freedom of the seeds.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from registry.analysis.estimates import Estimate, Interval, Variance

#: Equal seeds seldom make runs alike, so pairing by seed gets the smaller part of the risk.
_PAIRED_SHARE = 0.25
#: One group may be noisier than the pool shows, so the pool multiplies its freedom by at most this.
_MOST_BORROWED = 5
#: With this much freedom, the pool has little to add.
_ENOUGH_FREEDOM = 12
#: Without repeats, two pairs would give an interval 25 standard errors wide.
_FEWEST_PAIRS = 3


class Sample:
    """A score for each seed. Samples share a seed where they share a key."""

    def __init__(self, scores: Mapping[Hashable, float], noise: float = 0) -> None:
        """Take the scores by seed, and the variance that each has from its own curve's noise."""
        self.scores, self.noise, self.size = scores, noise, len(scores)
        self.mean, self.variance = mean_of(scores.values()), _variance(scores.values())


Pair = tuple[Sample, Sample]


class Pool(NamedTuple):
    """The seed variance pooled over many samples: plain, and without each seed's own effect."""

    plain: Variance | None = None
    paired: Variance | None = None


def mean(sample: Sample) -> Estimate:
    """Estimate a sample's mean. It has a variance only with two seeds or more."""
    if sample.size < 2:
        return Estimate(sample.mean)
    variance = (sample.variance or sample.noise) / sample.size
    return Estimate(sample.mean, (Variance(variance, sample.size - 1, "Student's t"),))


def pool(samples: Iterable[Sample]) -> Pool:
    """Pool the variance between seeds over all samples that have at least two."""
    blocks: dict[frozenset[Hashable], list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.size > 1:
            blocks[frozenset(sample.scores)].append(sample)
    plain = [(s.variance, s.size - 1) for block in blocks.values() for s in block]
    paired = []
    for seeds, block in blocks.items():
        if len(block) > 1:
            count = len(seeds)
            freedom = (len(block) - 1) * (count - 1) / count
            for seed in block[0].scores:
                residuals = [sample.scores[seed] - sample.mean for sample in block]
                paired.append((_variance(residuals) * count / (count - 1), freedom))
    return Pool(_pooled_variance(plain, "pooled t"), _pooled_variance(paired, "pooled paired t"))


def _pooled_variance(parts: Sequence[tuple[float, float]], method: str) -> Variance | None:
    """Average variances, weighted by their degrees of freedom."""
    freedom = sum(each for _, each in parts)
    total = sum(variance * each for variance, each in parts)
    return Variance(total / freedom, round(freedom), method) if parts else None


def from_best(ranked: Sequence[Sample]) -> Iterator[tuple[float, Interval | None]]:
    """Yield each later sample's difference from the first, with its interval."""
    others = pool(ranked)
    # Any could have come out best, so every pair counts as a comparison.
    count = sum(sample.size > 1 for sample in ranked)
    for sample in ranked[1:]:
        found = difference([(ranked[0], sample)], others)
        yield found.value, found.interval(count * (count - 1) // 2)


def difference(pairs: Sequence[Pair], others: Pool) -> Estimate:
    """Estimate the second sample's mean minus the first's, over pairs that share no run."""
    total = sum(map(_pair_weight, pairs))
    value = sum(_pair_weight(pair) / total * (pair[1].mean - pair[0].mean) for pair in pairs)
    variances = _variance_estimates(pairs, value, others)
    # Seeds that agree exactly, as on a small test set, still have the noise of their curves.
    noise = (
        sum(_pair_weight(p) * _pair_weight(p) * s.noise / s.size for p in pairs for s in p)
        / total**2
    )
    exact = min(1e-12 * value * value, sys.float_info.max)
    return Estimate(
        value, tuple(s._replace(variance=noise) if s.variance <= exact else s for s in variances)
    )


def _variance_estimates(pairs: Sequence[Pair], value: float, others: Pool) -> list[Variance]:
    """Estimate the variance of a difference by each method that the seeds allow."""
    repeated = [pair for pair in pairs if pair[0].size > 1 and pair[1].size > 1]
    freedom = sum(min(a.size, b.size) - 1 for a, b in repeated)
    if freedom < max(len(pairs) - 1, 1):
        seeds = {seed for pair in pairs for sample in pair for seed in sample.scores}
        return (
            [_between_pairs(pairs, value)] if min(len(pairs), len(seeds)) >= _FEWEST_PAIRS else []
        )
    total = sum(map(_pair_weight, pairs))
    welch = _welch(repeated, total, freedom)
    # A large sample says nothing of the noise of a small one, so it lends little freedom.
    if sum(abs(a.size - b.size) for a, b in repeated) > freedom:
        return [welch._replace(freedom=min(welch.freedom, 1.5 * freedom - 0.5))]
    variances = _with_pooled(welch, others.plain, total, freedom)
    if any(a.scores.keys() != b.scores.keys() for a, b in pairs):
        return variances
    paired = _paired(repeated, total, freedom)
    return _add_seed_effect(
        variances + _with_pooled(paired, others.paired, total, freedom), pairs, paired
    )


def _pair_weight(pair: Pair) -> float:
    """Weigh a pair by the precision of its difference, which grows with both samples' sizes."""
    return 1 / (1 / pair[0].size + 1 / pair[1].size)


def _between_pairs(pairs: Sequence[Pair], value: float) -> Variance:
    """Estimate the variance from how much the pairs disagree, for when seeds are too few."""
    squares = sum(_pair_weight((a, b)) * _square(b.mean - a.mean - value) for a, b in pairs)
    freedom = len(pairs) - 1
    return Variance(squares / freedom / sum(map(_pair_weight, pairs)), freedom, "paired t")


def _welch(pairs: Sequence[Pair], total: float, freedom: int) -> Variance:
    """Estimate the variance from each sample's own spread, as Welch's t-test does."""
    parts = [(_pair_weight(p) ** 2 * s.variance / s.size, s.size - 1) for p in pairs for s in p]
    # Two seeds that happen to agree must not take on the freedom of a larger sample.
    return _satterthwaite(parts, sum(map(_pair_weight, pairs)) * total, 2 * freedom, "Welch's t")


def _satterthwaite(
    parts: Sequence[tuple[float, float]], divisor: float, most: float, method: str
) -> Variance:
    """Sum variances, with Satterthwaite's degrees of freedom capped at `most`."""
    whole = sum(variance for variance, _ in parts)
    inverse = sum(_square(variance / whole) / each for variance, each in parts) if whole else 0
    return Variance(whole / divisor, min(1 / inverse, most) if inverse > 0 else most, method)


def _paired(pairs: Sequence[Pair], total: float, freedom: int) -> Variance:
    """Estimate the variance from the differences between runs with the same seed."""
    parts = [
        (
            _pair_weight(p) ** 2 * _variance(_differences_by_seed(p).values()) / p[0].size,
            p[0].size - 1,
        )
        for p in pairs
    ]
    estimate = _satterthwaite(parts, sum(map(_pair_weight, pairs)) * total, freedom, "paired t")
    return estimate._replace(share=_PAIRED_SHARE)


def _add_seed_effect(
    variances: list[Variance], pairs: Sequence[Pair], paired: Variance
) -> list[Variance]:
    """Widen the variances if a seed favours the same side in every pair.

    To that extent, only other seeds are new evidence.
    """
    seeds: dict[Hashable, list[float]] = defaultdict(list)
    for pair in pairs:
        for seed, change in _differences_by_seed(pair).items():
            seeds[seed].append(change - (pair[1].mean - pair[0].mean))
    count, freedom = sum(map(len, seeds.values())), len(seeds) - 1
    clustered = sum(_square(sum(each) / count) for each in seeds.values()) * len(seeds) / freedom
    if not (excess := clustered - paired.variance) > 0:
        return variances
    found = []
    for estimate in variances:
        parts = [(excess, freedom), (estimate.variance, estimate.freedom)]
        found.append(
            _satterthwaite(parts, 1, estimate.freedom, estimate.method)._replace(
                share=estimate.share
            )
        )
    return found


def _with_pooled(
    own: Variance, pooled: Variance | None, total: float, freedom: int
) -> list[Variance]:
    """Return the pairs' own variance, and the pooled one if it has far more degrees of freedom.

    The pooled variance is never less than the pairs' own.
    """
    if pooled is None or freedom >= _ENOUGH_FREEDOM or pooled.freedom < 3 * freedom:
        return [own]
    variance = max(own.variance, pooled.variance / total)
    lent = min(pooled.freedom, _MOST_BORROWED * freedom)
    return [
        own._replace(share=own.share / 4),
        Variance(variance, lent, pooled.method, own.share * 0.75),
    ]


def _differences_by_seed(pair: Pair) -> dict[Hashable, float]:
    """Return the second sample's score minus the first's, for each seed."""
    return {seed: pair[1].scores[seed] - score for seed, score in pair[0].scores.items()}


def mean_of(numbers: Collection[float]) -> float:
    """Return the mean without overflowing. Equal numbers give exactly that number."""
    return min(max(sum(each / len(numbers) for each in numbers), min(numbers)), max(numbers))


def _variance(numbers: Collection[float]) -> float:
    """Return the sample variance, or 0 for one number. It overflows to infinity."""
    middle = mean_of(numbers)
    return sum(_square(each - middle) for each in numbers) / max(len(numbers) - 1, 1)


def _square(number: float) -> float:
    return number * number  # a power would raise an error where this gives infinity
