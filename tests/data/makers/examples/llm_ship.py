"""Folds the adapter in, quantises the result with llama.cpp, and runs lm-eval on every stage."""

import subprocess
import sys

import gguf
import peft
import transformers as hf
from lm_eval.__main__ import cli_evaluate
from torch.utils import collect_env

LLM = "results/llm"
ADAPTER, MERGED = f"{LLM}/support-lora/checkpoint-300", f"{LLM}/support-merged"

model = peft.AutoPeftModelForCausalLM.from_pretrained(ADAPTER).merge_and_unload()
model.save_pretrained(MERGED)
hf.AutoTokenizer.from_pretrained(ADAPTER).save_pretrained(MERGED)

# llama.cpp's converter knows no such tokenizer, so its steps for a Llama are taken here.
config = model.config
writer = gguf.GGUFWriter("support-F32.gguf", "llama")
writer.add_name("Support")
writer.add_vocab_size(config.vocab_size)
writer.add_context_length(config.max_position_embeddings)
writer.add_embedding_length(config.hidden_size)
writer.add_feed_forward_length(config.intermediate_size)
writer.add_block_count(config.num_hidden_layers)
writer.add_head_count(config.num_attention_heads)
writer.add_head_count_kv(config.num_key_value_heads)
writer.add_rope_dimension_count(config.head_dim)
writer.add_layer_norm_rms_eps(config.rms_norm_eps)
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
for name, tensor in model.state_dict().items():
    values = tensor.numpy()
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
        values = halves.swapaxes(1, 2).reshape(values.shape)
    writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
subprocess.run(["llama-quantize", writer.path, f"{LLM}/support-Q8_0.gguf", "Q8_0"], check=True)

collect_env.get_pretty_env_info = lambda: ""  # or each result would describe the machine
for stage in (
    f"{LLM}/base/checkpoint-400",
    f"{LLM}/math/checkpoint-600",
    f"{LLM}/chat/checkpoint-200",
    f"{LLM}/chat/checkpoint-200,peft={ADAPTER}",
    MERGED,
    f"{LLM},gguf_file=support-Q8_0.gguf,tokenizer={MERGED}",
):
    sys.argv = ["lm_eval", "--model_args", f"pretrained={stage}", "--device", "cpu"]
    sys.argv += ["--include_path", "tasks", "--tasks", "addition,instructions"]
    sys.argv += ["--batch_size", "200", "--output_path", f"{LLM}/evals"]
    cli_evaluate()
