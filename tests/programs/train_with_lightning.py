"""Train a small vision transformer with Lightning, with no compile."""

import argparse

import lightning
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--precision", default="bf16-mixed")
parser.add_argument("--pageable", action="store_true")
parser.add_argument("--metric", default="loss")
parser.add_argument("--learning-rate", type=float, default=1e-3)
args = parser.parse_args()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        block = nn.TransformerEncoderLayer(1024, 16, 4096, 0.0, "gelu", batch_first=True)
        self.patches = nn.Linear(48, 1024)
        self.blocks = nn.TransformerEncoder(block, 2, enable_nested_tensor=False)
        self.head = nn.Linear(1024, 1000)

    def forward(self, patches):
        return self.head(self.blocks(self.patches(patches)).mean(1))

    def training_step(self, batch, index):
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log(args.metric, loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), args.learning_rate)


data = TensorDataset(torch.randn(512, 576, 48), torch.randint(1000, (512,)))
loader = DataLoader(
    data, 64, sampler=RandomSampler(data, True, 64_000), pin_memory=not args.pageable
)
trainer = lightning.Trainer(devices=1, max_steps=1000, precision=args.precision)
trainer.fit(Classifier(), loader)
