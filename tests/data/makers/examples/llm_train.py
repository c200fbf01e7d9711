"""Trains one stage of a tiny Llama with the Hugging Face Trainer."""

import argparse
import json
from pathlib import Path

import peft
import tokenizers
import transformers as hf

parser = argparse.ArgumentParser()
parser.add_argument("--data", required=True)
parser.add_argument("--output", required=True)
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--model", help="Default: train from scratch.")
parser.add_argument("--lora", action="store_true")
args = parser.parse_args()

words = ["</s>", "<unk>", "after", "add", "min", "max", "=", *map(str, range(19))]
vocabulary = {word: number for number, word in enumerate(words)}
splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="</s>")

hf.set_seed(0)
if args.model:
    model = hf.AutoModelForCausalLM.from_pretrained(args.model)
else:
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 16}
    config = hf.LlamaConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=0, **sizes)
    model = hf.LlamaForCausalLM(config)
if args.lora:
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, task_type="CAUSAL_LM"))

rows = []
for line in Path(args.data).read_text().splitlines():
    tokens = tokenizer(json.loads(line)["text"]).input_ids
    rows.append({"input_ids": tokens, "labels": [-100] * (len(tokens) - 1) + tokens[-1:]})

settings = hf.TrainingArguments(
    args.output,
    max_steps=args.steps,
    learning_rate=5e-3,
    per_device_train_batch_size=32,
    per_device_eval_batch_size=200,
    logging_steps=args.steps // 20,
    eval_strategy="steps",
    save_steps=args.steps,
    save_only_model=True,
    disable_tqdm=True,
)
hf.Trainer(
    model,
    settings,
    data_collator=hf.default_data_collator,
    train_dataset=rows,
    eval_dataset=rows,  # it is to learn these facts by heart
    processing_class=tokenizer,
).train()
