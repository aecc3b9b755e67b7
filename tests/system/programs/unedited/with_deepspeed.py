"""DeepSpeed's engine, at a stage of ZeRO."""

import deepspeed
import torch
from training import BATCH, Report, make_model, make_samples, parse_arguments

arguments = parse_arguments()
deepspeed.init_distributed()
model = make_model(arguments.width)
report = Report(model)
engine, _, loader, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters()),
    training_data=make_samples(arguments.steps * BATCH * torch.distributed.get_world_size()),
    config={
        "train_micro_batch_size_per_gpu": BATCH,
        "zero_optimization": {"stage": int(arguments.strategy), "reduce_bucket_size": 1_000_000},
    },
)
for inputs, labels in loader:
    loss = torch.nn.functional.cross_entropy(engine(inputs), labels)
    engine.backward(loss)
    engine.step()
    report.add_step(loss.item())
report.write(arguments.report)
torch.distributed.destroy_process_group()
