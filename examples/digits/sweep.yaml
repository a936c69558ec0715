# Six jobs: every learning rate with every width.
lr: [1e-3, 1e-2, 1e-1]
width: [16, 64]
epochs: 20
