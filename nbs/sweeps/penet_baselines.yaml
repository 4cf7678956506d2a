format: 1
title: Seven few-shot methods under both protocols
experiment: few_shot
axes:
  protocol: [clean, legacy]
  method: [protonet, protonet_finetuned, attmpti, qgpa, seg_nn, penet, penet_plus]
  fold: [S0, S1]
notes:
  - Under legacy the test leaks its labels, so those rows compare only with each other. penet_plus is ours, and is in neither paper.
