format: 1
title: PENet's prototypes before PAM, after it, and fused
experiment: few_shot
parameters: {method: penet}
axes:
  fold: [S0]
  seed: [0]
figure: prototypes
notes:
  - >-
    The paper shows prototypes that start away from the query's clusters and end at their centres.
    One episode illustrates that and cannot test it: penet_components does.
