# What train.py uses where no flag says otherwise.
seed: 0
optim:
  lr: 1.0e-2
model:
  width: 32  # The size of its one hidden layer.
