import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset


class Regressor(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, _):
        loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.5)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--resume")
    parser.add_argument("--prepare", action="store_true")
    args = parser.parse_args()

    if args.prepare:
        Path("./data").mkdir()
        torch.save(torch.randn(64, 4), "./data/inputs.pt")
    inputs = torch.load("./data/inputs.pt")
    loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), 16, num_workers=1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=args.epochs,
        log_every_n_steps=1,
        callbacks=[ModelCheckpoint("checkpoints", save_last=True, enable_version_counter=False)],
    )
    trainer.fit(Regressor(args.lr), loader, ckpt_path=args.resume)
