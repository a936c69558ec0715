"""Trains a small neural network on scikit-learn's bundled digits. It knows nothing of Caliban."""

import argparse
import pickle
from pathlib import Path

import yaml
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

config = yaml.safe_load(Path(__file__).with_name("config.yaml").read_text())
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=config["optim"]["lr"])
parser.add_argument("--width", type=int, default=config["model"]["width"])
parser.add_argument("--seed", type=int, default=config["seed"])
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--resume", type=Path, help="Go on from this checkpoint.")
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
x_train, x_val, y_train, y_val = train_test_split(images / 16, labels, random_state=0)
if args.resume:
    model = pickle.loads(args.resume.read_bytes())
else:
    model = MLPClassifier([args.width], learning_rate_init=args.lr, random_state=args.seed)

epochs_done = len(model.loss_curve_) if args.resume else 0
for epoch in range(epochs_done + 1, args.epochs + 1):
    model.partial_fit(x_train, y_train, classes=range(10))
    print(f"epoch={epoch} loss={model.loss_:.4f} val_acc={model.score(x_val, y_val):.4f}")

Path("checkpoints").mkdir(exist_ok=True)
Path("checkpoints/model.pkl").write_bytes(pickle.dumps(model))
