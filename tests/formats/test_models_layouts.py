"""Finding the model, the optimizers and the step in what training scripts choose to save."""

import collections
import io
import pickle
import struct
from pathlib import PureWindowsPath

import numpy as np
import pytest

from registry.formats.models import read_model
from tests import model_writer as write

MATRIX = write.tensor((2, 3))
LAYER = {"fc.weight": MATRIX}
ADAM = {"state": {0: {"exp_avg": MATRIX, "step": 5}}, "param_groups": [{"lr": 0.1, "params": [0]}]}


def read(value):
    data = write.torch_zip(value, struct.pack("<6f", *range(6)))
    return read_model(io.BytesIO(data), "model.pt")


def state_dict(entries):
    """As `Module.state_dict` makes it."""
    items = write.dump(entries).removeprefix(b"}")
    mark = write.dump({"_metadata": {}}) + b"b"
    return write.Raw(write.call("collections.OrderedDict") + items + mark)


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        (MATRIX, ["tensor"]),
        ([LAYER, ADAM], ["fc.weight"]),
        ({"model": LAYER, "rng": {"cpu": MATRIX}, "history": [MATRIX]}, ["fc.weight"]),
        ({"state_dict": LAYER, "callbacks": {"ema": LAYER}}, ["fc.weight"]),
        ({"actor_state_dict": LAYER, "critic": LAYER}, ["actor.fc.weight", "critic.fc.weight"]),
        ({**LAYER, "epoch": 3}, ["fc.weight"]),
        ({"table": MATRIX, "loss": MATRIX, "epoch": 3}, ["table"]),
        (state_dict({"packed": (MATRIX, MATRIX)}), ["packed.0", "packed.1"]),
        (ADAM, []),
    ],
)
def test_which_tensors_are_the_model(saved, names):
    assert [name for name, _, _ in read(saved)["tensors"]] == names


def test_extras_added_to_a_state_dict_itself():
    model = read(state_dict({**LAYER, "step": 8, "optimizer": ADAM}))
    assert model["tensors"] == [("fc.weight", "float32", [2, 3])]
    assert (model["values"], model["counters"]) == ({"step": 8}, {"adam": 5})


def test_a_tensor_subclass_is_a_tensor():
    arguments = (write.storage(), 0, (2, 3), (3, 1), False, {})
    rebuild = write.named("torch._utils._rebuild_tensor_v2")
    wrapped = write.call(
        "torch._tensor._rebuild_from_type_v2", rebuild, write.named("my.Tensor"), arguments, {}
    )
    assert read({"fc.weight": wrapped})["digest"] == read(LAYER)["digest"]


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        (ADAM, ["optimizer"]),
        ({"optimizer_states": [ADAM]}, ["optimizer"]),
        ({"optimizer_states": [ADAM, ADAM]}, ["optimizer.0", "optimizer.1"]),
        ({"opt": ADAM, "opt_state_dict": ADAM}, ["opt", "opt#1"]),
    ],
)
def test_optimizers_get_distinct_names(saved, names):
    assert [group["optimizer"] for group in read(saved)["groups"]] == names


@pytest.mark.parametrize(
    ("saved", "step"),
    [
        ({"iter": 0}, 0),
        ({"step": 3, "global_step": 30}, 30),
        ({"meta": {"iter": 12.0}}, 12),
        ({"step": write.tensor((), offset=4)}, 4),
        ({"epoch": 2, "total_steps": 1000}, None),
        ({"step": -1}, None),
        ({"step": True}, None),
    ],
)
def test_the_step(saved, step):
    assert read(saved)["step"] == step


def test_a_tiny_strided_tensor_is_a_value():
    saved = {"model": LAYER, "odd": write.tensor((3,), (2,), offset=1)}
    assert read(saved)["values"] == {"odd": [1.0, 3.0, 5.0]}


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_values_in_every_pickle_protocol(protocol):
    values = {
        "plain": [None, True, -(1 << 70), 0.5, "é", (1, 2, 3)],
        "ordered": collections.OrderedDict(a=1),
        "default": collections.defaultdict(list, a=[1]),
        "queue": collections.deque([1, 2]),
        "frozen": frozenset([7]),
        "path": PureWindowsPath("C:/runs/a"),
        "numpy": [np.int64(4), np.str_("text"), np.array([1.5, 2.5], ">f4")],
        (1, "a"): "tuple key",
    }
    assert read(write.Raw(pickle.dumps(values, protocol)[:-1]))["values"] == {
        "plain": [None, True, -(1 << 70), 0.5, "é", [1, 2, 3]],
        "ordered": {"a": 1},
        "default": {"a": [1]},
        "queue": [1, 2],
        "frozen": [7],
        "path": "C:\\runs\\a",
        "numpy": [4, "text", [1.5, 2.5]],
        "(1, 'a')": "tuple key",
    }
