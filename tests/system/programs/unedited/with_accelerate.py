"""A training loop on Hugging Face's Accelerate."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from training import BATCH, Report, make_model, make_samples, parse_arguments

arguments = parse_arguments()
accelerator = Accelerator(cpu=True)
model = make_model(arguments.width)
report = Report(model)
loader = DataLoader(make_samples(arguments.steps * BATCH * accelerator.num_processes), BATCH)
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
model, optimiser, loader = accelerator.prepare(model, optimiser, loader)
for inputs, labels in loader:
    optimiser.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    accelerator.backward(loss)
    optimiser.step()
    report.add_step(accelerator.gather(loss.detach()).mean().item())
report.write(arguments.report)
accelerator.end_training()
