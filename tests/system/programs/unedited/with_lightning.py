"""Lightning's Trainer, with two ranks in all."""

import lightning
import torch
from torch.utils.data import DataLoader
from training import BATCH, Report, make_model, make_samples, parse_arguments

RANKS = 2


class Classifier(lightning.LightningModule):
    def __init__(self, arguments):
        super().__init__()
        self.path = arguments.report
        self.model = make_model(arguments.width)
        self.report = Report(self.model)

    def training_step(self, batch, index):
        loss = torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])
        self.report.add_step(self.all_gather(loss.detach()).mean().item())
        return loss

    def on_train_end(self):
        self.report.write(self.path)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    arguments = parse_arguments()
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy=arguments.strategy,
        num_nodes=arguments.hosts,
        devices=RANKS // arguments.hosts,
        max_epochs=1,
        default_root_dir=arguments.report.parent,
    )
    samples = make_samples(arguments.steps * BATCH * RANKS)
    trainer.fit(Classifier(arguments), DataLoader(samples, BATCH))
