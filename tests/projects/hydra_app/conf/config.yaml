defaults:
  - optimizer: sgd
  - _self_

lr: 0.1
note: none
data: data/rows.txt
