"""DistributedDataParallel on Gloo."""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
from training import BATCH, Report, make_model, make_samples, parse_arguments

arguments = parse_arguments()
dist.init_process_group("gloo")
model = make_model(arguments.width)
report = Report(model)
model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
samples = make_samples(arguments.steps * BATCH * dist.get_world_size())
for inputs, labels in DataLoader(samples, BATCH, sampler=DistributedSampler(samples)):
    optimiser.zero_grad(set_to_none=False)
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimiser.step()
    report.add_step(loss.item())
report.write(arguments.report)
dist.destroy_process_group()
