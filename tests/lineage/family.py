"""Writes a family of tiny language models: trainings, adapters, merges and GGUF files."""

import json

import gguf
import numpy as np

from tests.model_writer import safetensors_raw

WIDTH, HEADS = 64, 4
SHAPES = {
    "model.embed_tokens.weight": (40, WIDTH),
    "model.norm.weight": (WIDTH,),
    **{
        f"model.layers.{layer}.{name}.weight": shape
        for layer in range(2)
        for name, shape in {
            "input_layernorm": (WIDTH,),
            "self_attn.q_proj": (WIDTH, WIDTH),
            "self_attn.v_proj": (32, WIDTH),
            "mlp.up_proj": (96, WIDTH),
            "mlp.down_proj": (WIDTH, 96),
        }.items()
    },
}


def bfloat16(values):
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


ROUNDING = {
    "F32": np.float32,
    "F16": lambda values: values.astype(np.float16).astype(np.float32),
    "BF16": bfloat16,
}


def cast(model, dtype):
    return {name: ROUNDING[dtype](values) for name, values in model.items()}


def mix(*terms):
    """Of pairs of a weight and a model."""
    return {name: sum(np.float32(w) * model[name] for w, model in terms) for name in terms[0][1]}


def fold(base, adapter, scale=2):
    folded = dict(base)
    for name in base:
        if (a := adapter.get(_factor(name, "A"))) is not None:
            folded[name] = base[name] + np.float32(scale) * (adapter[_factor(name, "B")] @ a)
    return folded


def _factor(name, letter):
    return f"base_model.model.{name.removesuffix('.weight')}.lora_{letter}.weight"


def write_weights(path, model, dtype="F32"):
    header, pieces, at = {}, [], 0
    for name, values in cast(model, dtype).items():
        if dtype != "F32":
            values = values.astype("<f2") if dtype == "F16" else values.view("<u2")[..., 1::2]
        pieces.append(values.tobytes())
        offsets = [at, at := at + len(pieces[-1])]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(safetensors_raw(header, b"".join(pieces)))


def write_gguf(path, model, dtype, **options):
    """As llama.cpp's converter does, with its library."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_block_count(2)
    writer.add_context_length(32)
    writer.add_embedding_length(len(model["model.norm.weight"]))
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_token_list([str(number) for number in range(300)])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for own, values in model.items():
        if "q_proj" in own:
            halves = values.reshape(HEADS, 2, -1, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType[dtype if values.ndim == 2 else "F32"]
        renamed = names.get_name(own, try_suffixes=(".weight",))
        writer.add_tensor(renamed, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def wide_model():
    """Always the same weights, with rows long enough for K-quants."""
    random = np.random.RandomState(0)
    shapes = {name: (8, 256)[-len(shape) :] for name, shape in SHAPES.items()}
    return {name: np.float32(random.normal(0, 0.02, shape)) for name, shape in shapes.items()}


class Family:
    def __init__(self, root, seed=0):
        self.root, self.random = root, np.random.default_rng(seed)

    def noise(self, shape, size):
        return self.random.normal(0, size, shape).astype(np.float32)

    def start(self):
        return {name: self.noise(shape, 0.02) + (len(shape) == 1) for name, shape in SHAPES.items()}

    def moved(self, model, size=1e-3):
        return {name: values + self.noise(values.shape, size) for name, values in model.items()}

    def train(self, name, model, saves=1, size=1e-3, dtype="F32", base=None):
        """A Trainer's run with a checkpoint every 10 steps. Returns their weights."""
        found, file = [], "adapter_model.safetensors" if base else "model.safetensors"
        log = []
        for step in range(10, 10 * saves + 1, 10):
            found.append(model := cast(self.moved(model, size), dtype))
            folder = self.root / name / f"checkpoint-{step}"
            write_weights(folder / file, model, dtype)
            log.append({"step": step, "grad_norm": self.random.random()})
            state = {"global_step": step, "max_steps": 10 * saves, "log_history": log}
            (folder / "trainer_state.json").write_text(json.dumps(state))
            if base:
                config = {"base_model_name_or_path": str(self.root / base), "peft_type": "LORA"}
                (folder / "adapter_config.json").write_text(json.dumps(config))
        return found

    def train_adapter(self, name, base, saves=1, targets=("q_proj", "v_proj"), size=5e-3):
        adapter = {}
        for module, shape in SHAPES.items():
            if any(target in module for target in targets):
                adapter[_factor(module, "A")] = self.noise((4, shape[1]), 0.05)
                adapter[_factor(module, "B")] = np.zeros((shape[0], 4), np.float32)
        return self.train(name, adapter, saves, size, base=base)

    def save(self, name, model, dtype="F32"):
        """As `save_pretrained` does. Returns the weights that were saved."""
        write_weights(self.root / name / "model.safetensors", model, dtype)
        (self.root / name / "config.json").write_text('{"model_type": "llama", "hidden_size": 64}')
        return cast(model, dtype)

    def convert(self, name, model, dtype, **options):
        write_gguf(self.root / name, model, dtype, **options)


def shipped(family):
    """A base, an adapter folded into it, a soup with a fine-tune, and that soup converted."""
    *_, base = family.train("base", family.start(), saves=2)
    adapters = family.train_adapter("lora", "base/checkpoint-20", saves=3)
    merged = family.save("merged", fold(base, adapters[1]))
    tuned = family.train("tuned", base, saves=3)
    soup = family.save("soup", mix((0.7, merged), (0.3, tuned[1])))
    family.save("half", soup, "BF16")
    family.convert("deploy/q8.gguf", soup, "Q8_0")
    return soup
