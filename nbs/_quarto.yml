project:
  type: website
  output-dir: _docs

filters: [site.lua]

format:
  html:
    css: styles.css
    toc: true
    code-overflow: wrap
    grid: {body-width: 1000px, sidebar-width: 270px, margin-width: 200px}
    html-math-method: mathml  # drawn by the browser itself, so the site needs no network

website:
  title: penet_pct
  navbar:
    background: "#0072B2"
    foreground: white
    search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - text: Start here
        href: index.ipynb
      - section: Reading path
        contents:
          - data/cloud.ipynb
          - geometry/sampling.ipynb
          - geometry/neighbors.ipynb
          - backbones/edgeconv.ipynb
          - backbones/dgcnn.ipynb
          - geometry/patches.ipynb
          - backbones/transformer.ipynb
          - penet/noise.ipynb
          - penet/diffusion.ipynb
          - penet/patch_diffusion.ipynb
          - data/blocks.ipynb
          - data/episodes.ipynb
          - penet/learners.ipynb
          - penet/task.ipynb
          - penet/baselines.ipynb
          - penet/prototypes.ipynb
          - penet/mixing.ipynb
          - penet/pam.ipynb
          - penet/transduction.ipynb
          - penet/pcm.ipynb
          - penet/model.ipynb
          - geometry/pyramid.ipynb
          - pct_prompt/layers.ipynb
          - pct_prompt/baseline.ipynb
          - pct_prompt/gsa.ipynb
          - pct_prompt/pnp3d.ipynb
          - pct_prompt/ffe.ipynb
          - pct_prompt/generator.ipynb
          - pct_prompt/refiner.ipynb
          - pct_prompt/drop.ipynb
          - pct_prompt/decoder.ipynb
          - pct_prompt/model.ipynb
      - glossary.ipynb
      - {section: Tutorials, contents: "tutorials/**"}
      - {section: Manual, contents: "manual/**"}
      - {section: Experiments, contents: "experiments/**"}
      - sweeps/results.ipynb
      - section: API reference
        contents:
          - {section: core, contents: "core/**"}
          - {section: kernels, contents: "kernels/**"}
          - {section: geometry, contents: "geometry/**"}
          - {section: context, contents: "context/**"}
          - {section: data, contents: "data/**"}
          - {section: backbones, contents: "backbones/**"}
          - {section: penet, contents: "penet/**"}
          - {section: baselines, contents: "baselines/**"}
          - {section: penet_plus, contents: "penet_plus/**"}
          - {section: pct_prompt, contents: "pct_prompt/**"}
          - {section: training, contents: "training/**"}
          - {section: reference, contents: "reference/**"}
          - {section: plots, contents: "plots/**"}
          - {section: jobs, contents: "jobs/**"}
          - {section: tools, contents: "tools/**"}
          - {section: timing, contents: "timing/**"}
          - cli.ipynb
          - package.ipynb
