format: 1
title: PENet's components
experiment: few_shot
parameters: {method: penet}
axes:
  dl: [true, false]
  pam: [true, false]
  pcm: [true, false]
  fold: [S0, S1]
published_as: legacy, 2-way 1-shot
published:
  S3DIS:
    - {dl: true, pam: true, pcm: true, miou: "70.04"}
    - {dl: false, pam: true, pcm: true, miou: "63.01‡"}
    - {dl: true, pam: false, pcm: true, miou: "64.20‡"}
claims:
  - {text: The diffusion learner helps, better: {dl: true}, than: [{dl: false}], where: {preset: [laptop, paper], pam: true, pcm: true}}
  - {text: PAM helps, better: {pam: true}, than: [{pam: false}], where: {preset: paper, dl: true, pcm: true}}
  - {text: PCM helps, better: {pcm: true}, than: [{pcm: false}], where: {preset: paper, dl: true, pam: true}}
  - text: All three together beat none
    better: {dl: true, pam: true, pcm: true}
    than: [{dl: false, pam: false, pcm: false}]
    where: {preset: [laptop, paper]}
  - text: The diffusion learner matters more than PAM (claimed indoors)
    better: {dl: true, pam: false}
    than: [{dl: false, pam: true}]
    where: {preset: paper, pcm: true, dataset: [s3dis, s3dis_blocks, scannet, scannet_blocks, rooms]}
  - text: PAM matters more than the diffusion learner (claimed outdoors)
    better: {dl: false, pam: true}
    than: [{dl: true, pam: false}]
    where: {preset: paper, pcm: true, dataset: [semanticposs, streets, folder]}
notes:
  - >-
    dl is the diffusion learner. The paper's variant A lacks it, B lacks PAM, E lacks it and PCM, and F is the full
    model. For SemanticPOSS its text gives 39.61 for PAM and 37.36 for the diffusion learner, without naming the rows.
