"""Write the event files beside this script with the real writers.

python make.py torch         needs torch and tensorboard
python make.py tensorflow    needs tensorflow, tensorboard and tensorboardX
"""

import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np


@contextmanager
def saved_as(name):
    with tempfile.TemporaryDirectory() as folder:
        yield folder
        (written,) = Path(folder).glob("*tfevents*")
        shutil.copyfile(written, Path(__file__).with_name(f"{name}.tfevents"))


def with_torch():
    from torch.utils.tensorboard import SummaryWriter
    from torch.utils.tensorboard.summary import hparams

    with saved_as("torch") as folder, SummaryWriter(folder) as writer:
        writer.add_text("notes", "première")
        writer.add_text("notes", "second", 1)
        for summary in hparams({"lr": 3e-4, "layers": 2, "norm": True, "act": "relu"}, {"x": 0}):
            writer.file_writer.add_summary(summary)
        for step in range(3):
            writer.add_scalar("loss", 1 / 2**step, step, walltime=1000 + step)
            writer.add_scalar("new", step + 0.5, step, new_style=True)
            writer.add_scalar("double", step + 0.1, step, new_style=True, double_precision=True)
        for step, value in ((-5, "nan"), (2**40, "inf"), (7, "-inf")):
            writer.add_scalar("odd", float(value), step)
        writer.add_histogram("weights", np.arange(10), 1, bins=4)
        writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.8]), 1, num_thresholds=3)


def with_tensorflow():
    import tensorboardX
    import tensorflow as tf
    from tensorboard.plugins.hparams import api as hp

    v1 = tf.compat.v1
    scalars = v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
    with saved_as("tf2") as folder:
        writer = tf.summary.create_file_writer(folder)
        with writer.as_default():
            hp.hparams({"units": 64, "dropout": 0.25, "optimizer": "adam"})
            tf.summary.text("table", [["gamma", "0.99"], ["beta", "0.005"]], 0)
            tf.summary.histogram("weights", [1.0, 2.0], 0, buckets=2)
            tf.summary.image("picture", tf.zeros((1, 2, 2, 3)), 0)
            for step in range(3):
                tf.summary.scalar("loss", 1 / 2**step, step)
            for dtype in ("float64", "float16", "bfloat16", "int32", "int64"):
                tf.summary.write(dtype, tf.cast(-3, dtype), 1, metadata=scalars)
        writer.close()

    # This writer keeps the metadata of each tag's first record only.
    with (
        saved_as("tf1") as folder,
        tf.Graph().as_default(),
        v1.summary.FileWriter(folder) as writer,
    ):
        for step in range(3):
            summary = v1.Summary()
            summary.value.add(tag="simple", simple_value=step)
            for dtype in ("float32", "float64", "float16", "bfloat16", "int8", "int64"):
                number = np.array(-step, tf.as_dtype(dtype).as_numpy_dtype)
                summary.value.add(tag=dtype, tensor=tf.make_tensor_proto(number), metadata=scalars)
            summary.value.add(tag="no plugin", tensor=tf.make_tensor_proto(1.0))
            writer.add_summary(summary, step)

    with saved_as("tensorboardx") as folder, tensorboardX.SummaryWriter(folder) as writer:
        for step in range(3):
            writer.add_scalar("loss", 1 / 2**step, step)


if __name__ == "__main__":
    {"torch": with_torch, "tensorflow": with_tensorflow}[sys.argv[1]]()
