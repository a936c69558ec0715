"""Measures how well a trained network reads the validation digits once noise is added to them."""

import argparse
import pickle
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--checkpoint", type=Path, required=True)
parser.add_argument("--noise", type=float, default=0.2)
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
_, x_val, _, y_val = train_test_split(images / 16, labels, random_state=0)
noisy = x_val + np.random.default_rng(0).normal(0, args.noise, x_val.shape)
model = pickle.loads(args.checkpoint.read_bytes())
print(f"noisy_acc={model.score(noisy, y_val):.4f}")
