"""Results behave as frozen dataclasses do."""

import pickle
from dataclasses import FrozenInstanceError, asdict, field, replace

import pytest

from registry.results.table import Result


class Pair(Result):
    name: str
    step: int = 0


class Listed(Result):
    values: dict = field(default_factory=dict)


def test_a_result_is_a_frozen_value():
    pair = Pair(step=2, name="a")
    assert repr(pair) == "Pair(name='a', step=2)"
    assert asdict(replace(pair, step=3)) == {"name": "a", "step": 3}
    assert len({pair, pickle.loads(pickle.dumps(pair)), Pair(name="a")}) == 2
    assert Listed().values == {}
    assert Listed().values is not Listed().values
    with pytest.raises(FrozenInstanceError):
        pair.step = 3


@pytest.mark.parametrize(("given", "wrong"), [({}, "name"), ({"name": "a", "stop": 1}, "stop")])
def test_a_missing_or_unknown_field_is_named(given, wrong):
    with pytest.raises(TypeError, match=wrong):
        Pair(**given)
