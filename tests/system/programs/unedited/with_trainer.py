"""Hugging Face's Trainer, with a GPT-2 of random weights."""

import torch
from training import Report, parse_arguments
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

WORDS = 256
LENGTH = 16


class Recorder(TrainerCallback):
    def on_log(self, args, state, control, logs, **others):
        if "loss" in logs:
            report.add_step(logs["loss"])


arguments = parse_arguments()
set_seed(0)
shape = {"n_embd": arguments.width, "n_layer": 2, "n_head": 2, "n_positions": LENGTH}
model = GPT2LMHeadModel(GPT2Config(vocab_size=WORDS, bos_token_id=0, eos_token_id=0, **shape))
report = Report(model)
texts = (torch.randint(WORDS, (256, 1)) + torch.arange(LENGTH)) % WORDS
settings = TrainingArguments(
    arguments.report.with_suffix(".output"),
    use_cpu=True,
    max_steps=arguments.steps,
    per_device_train_batch_size=2,
    learning_rate=1e-3,
    logging_steps=1,
    save_strategy="no",
    disable_tqdm=True,
)
samples = [{"input_ids": text, "labels": text} for text in texts]
Trainer(model, settings, train_dataset=samples, callbacks=[Recorder()]).train()
report.write(arguments.report)
torch.distributed.destroy_process_group()
