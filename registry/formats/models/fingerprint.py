"""Measures each tensor once, and from that a model's digest, sketch, key matrices and health."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import xxhash
from numpy.typing import NDArray

from registry.formats.models import names, sketch
from registry.formats.models.dtypes import FINITE, INFINITE, NAN, component, decode, worst_value
from registry.formats.models.sketch import SAMPLES, Matrix
from registry.formats.models.source import Budget
from registry.formats.models.tensor import Shape, Tensor
from registry.formats.models.values import KeyMatrix

# Where in each of SAMPLES equal stretches of a tensor the sample lies, in 65,536ths. Stored
# sketches depend on it. Even spacing would put every sample of a matrix in one column.
_JITTER = [xxhash.xxh32_intdigest(bytes([index])) >> 16 for index in range(SAMPLES)]
_KEY_MATRICES = 3  # of each kind
_FEW_ELEMENTS = 32  # too few for a correlation to mean much
_FEW_VALUES = 4  # a mask or an identity, not learned weights


@dataclass(slots=True)
class Measure:
    dtype: str
    shape: Shape
    digest: bytes  # of the values alone, row-major and little-endian
    worst: int  # FINITE, INFINITE or NAN
    varied: bool  # floats, and not all the same
    samples: bytes  # of floats, as little-endian float32
    transposed: "Measure | None" = None


def measure(tensor: Tensor, budget: Budget) -> Measure:
    """Read a tensor once, to hash it, sample it and check that it is finite."""
    dtype, real = tensor.dtype, component(tensor.dtype)
    width = dtype.width
    hasher = xxhash.xxh3_128()
    worst, varied, first, done = FINITE, False, b"", 0
    picked = []
    for chunk in tensor.chunks(budget):
        hasher.update(chunk)
        if real.is_float and worst != NAN:
            worst = max(worst, worst_value(real, chunk))
        if not dtype.is_float:
            continue
        count = len(chunk) // width
        first = first or bytes(chunk[:width])
        varied = varied or chunk[-width:] != first or bytes(chunk) != first * count
        if tensor.elements <= SAMPLES:
            picked.append(bytes(chunk))
        else:
            places = _places(tensor.elements)
            if count < tensor.elements:
                places = places[(places >= done) & (places < done + count)] - done
            picked.append(np.frombuffer(chunk, f"u{width}")[places].tobytes())
        done += count
    samples = b"".join(picked)
    if samples and dtype.name != "float32":
        with np.errstate(all="ignore"):
            samples = decode(dtype, samples).astype("<f4").tobytes()
    return Measure(dtype.name, tensor.shape, hasher.digest(), worst, varied, samples)


@lru_cache(256)
def _places(elements: int) -> NDArray[np.int64]:
    """Return the fixed positions at which a tensor of this size is sampled."""
    return np.array(
        [((at << 16) + jitter) * elements // (SAMPLES << 16) for at, jitter in enumerate(_JITTER)],
        np.int64,
    )


class MeasuredWeights:
    """A model's measured tensors. `exported` says that an ONNX exporter named them."""

    def __init__(self, measures: dict[str, Measure], exported: bool) -> None:
        self._canonical = names.canonical(measures)
        self._exported = exported
        ordered = sorted(measures, key=lambda name: (names.order(self._canonical[name]), name))
        self._measures = {name: measures[name] for name in ordered}
        self._matrices = dict.fromkeys(filter(self._is_learned_matrix, ordered))  # an ordered set

    def digest(self) -> str:
        """Hash all tensors' names, types, shapes and values, whatever container held them."""
        lines = sorted(
            f"{self._canonical[name]!a} {m.dtype} {list(m.shape)} {m.digest.hex()}\n"
            for name, m in self._measures.items()
        )
        return xxhash.xxh3_128_hexdigest("".join(lines).encode("ascii"))

    def finite(self) -> bool:
        """Return whether no tensor has a NaN, or an infinity that is not there by design."""
        return not any(
            m.worst == NAN or (m.worst == INFINITE and not self._infinite_by_design(name, m))
            for name, m in self._measures.items()
        )

    def key_matrices(self, covered: dict[Shape, bool]) -> list[KeyMatrix]:
        """Hash the first few and the largest few matrices, to recognise them where they are frozen.

        `covered` says for each shape whether the optimizer has state for it.
        """
        distinct: dict[bytes, str] = {}
        for name in self._matrices:
            if self._measures[name].worst != NAN:
                distinct.setdefault(self._as_trained(name).digest, name)
        first = list(distinct.values())
        largest = sorted(first, key=lambda name: -math.prod(self._measures[name].shape))
        key_matrices = []
        for name in dict.fromkeys(first[:_KEY_MATRICES] + largest[:_KEY_MATRICES]):
            trained = covered.get(self._measures[name].shape)
            # ML-Agents trains its reward modules with optimizers that it does not save.
            if name.startswith("Module:"):
                trained = None
            digest = self._as_trained(name).digest.hex()
            key_matrices.append(KeyMatrix(name=name, digest=digest, trained=trained))
        return key_matrices

    def sketch(self) -> str | None:
        """Encode a sketch: a small sample of the weights, by which models are compared. None
        without matrices."""
        if not self._matrices:
            return None
        floats = [m for m in self._measures.values() if m.samples]
        members = {self._as_trained(n).digest for n in self._measures if self._is_in_sketch(n)}
        return sketch.encode(
            self._sampled(), members, [m.samples for m in floats], {m.dtype for m in floats}
        )

    def _sampled(self) -> list[Matrix]:
        """Choose the matrices to sample, by shape and order alone, so that relatives agree."""
        seen: dict[str, int] = defaultdict(int)
        ranked = []
        for name in self._measures:
            m = self._as_trained(name)
            if not _is_matrix(m):
                continue
            keys = []
            for text in (f"{names.tail(self._canonical[name])!a} {m.shape}", str(m.shape)):
                keys.append(xxhash.xxh32_intdigest(f"{text} {seen[text]}".encode("ascii")))
                seen[text] += 1
            if name in self._matrices:
                small = math.prod(m.shape) < _FEW_ELEMENTS
                helper = names.order(self._canonical[name])[0]
                ranked.append((small, helper, keys[1], Matrix(keys[0], keys[1], m.samples)))
        ranked.sort()
        return [matrix for small, *_, matrix in ranked[: sketch.MATRICES] if small == ranked[0][0]]

    def _as_trained(self, name: str) -> Measure:
        """Return a tensor's hash and samples, as before an ONNX exporter transposed it."""
        return self._measures[name].transposed or self._measures[name]

    def _is_computed(self, name: str) -> bool:
        """Return whether an ONNX exporter generated a tensor, as it does for computed values."""
        return self._exported and names.is_generated(name)

    def _is_learned_matrix(self, name: str) -> bool:
        """Return whether a tensor is a trained weight matrix, and not a mask or a table."""
        m = self._as_trained(name)
        if not (m.varied and _is_matrix(m)) or names.is_table(name):
            return False
        # The exporter reorders the gates of recurrent layers, and stacks their directions.
        if self._is_computed(name) and len(m.shape) == 3 and m.shape[0] <= 2:
            return False
        values = memoryview(m.samples).cast("I")
        return len(set(values[:_FEW_VALUES])) == _FEW_VALUES or len(set(values)) >= _FEW_VALUES

    def _is_in_sketch(self, name: str) -> bool:
        """Return whether a tensor's digest goes into the sketch.

        Vectors count too: two checkpoints may differ in nothing but a normalizer.
        """
        if self._exported and (self._is_computed(name) or "." not in name):
            return name in self._matrices
        return self._measures[name].varied

    def _infinite_by_design(self, name: str, m: Measure) -> bool:
        """Return whether a tensor is a mask or a bound, in which infinity is no fault."""
        if names.may_be_infinite(name) or self._is_computed(name):
            return True
        if "weight" in name or "running_" in name or (name.endswith("bias") and len(m.shape) < 2):
            return False
        # An additive mask by any other name holds nothing but zeros and infinities.
        samples = np.frombuffer(m.samples, "<f4")
        return bool(np.all((samples == 0) | np.isinf(samples)))


def _is_matrix(m: Measure) -> bool:
    """Return whether a tensor was sampled, and has two or more dimensions above 1."""
    return bool(m.samples) and len(m.shape) - m.shape.count(1) >= 2
