"""Trains a tiny language model with Hugging Face's Trainer: `trainer.py OUT DATA [options]`."""

import argparse

import datasets
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("out")
parser.add_argument("data")
parser.add_argument("--start")
parser.add_argument("--teacher")
parser.add_argument("--resume")
parser.add_argument("--lora", action="store_true")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--steps", type=int, default=8)
given = parser.parse_args()

transformers.set_seed(given.seed)
load = transformers.AutoModelForCausalLM.from_pretrained
teacher = given.teacher and load(given.teacher)
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 32}
config = transformers.LlamaConfig(num_attention_heads=2, **sizes)
model = load(given.start) if given.start else transformers.LlamaForCausalLM(config)
if given.lora:
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"]))
data = datasets.load_dataset("json", data_files=given.data, split="train")
data = data.map(lambda row: {"labels": row["input_ids"]})
arguments = transformers.TrainingArguments(
    given.out,
    max_steps=given.steps,
    save_steps=4,
    logging_steps=2,
    learning_rate=1e-3,
    seed=given.seed,
    use_cpu=True,
    dataloader_num_workers=1,
    disable_tqdm=True,
    report_to="none",
)
trainer = transformers.Trainer(model, arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=given.resume)
trainer.save_model()
