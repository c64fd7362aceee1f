# The paper gives no epochs, augmentation, warm-up or clipping; docs/papers.md explains these.
architecture: tsvt
backbone: vit_base_patch16_224.augreg_in21k
layers: [9, 10, 11, 12]
p: 0.7
views: {size: 448}
augmentation:
  vertical_flip: false
  rotation: 0
  box_jitter: 0.1
  appearance: {brightness: 0.2, contrast: 0.2, saturation: 0.2, hue: 0}
optimizer:
  {kind: sgd, epochs: 25, batch: 8, rate: 0.03, backbone_rate: 0.03, weight_decay: 0, schedule: cosine,
   warmup: 0.05, clip_norm: 1}
