# A few minutes on a laptop: a YOLO head on frozen DINOv2-S, whose features are computed once.
architecture: dino-yolo
backbone: vit_small_patch14_dinov2.lvd142m
taps: [4, 8, 12]
frozen_blocks: 12
image_size: 448
cached_pictures: 1500
appearance: {brightness: 0.3, contrast: 0.3, saturation: 0.4, hue: 0.05, cast: 0.2}
optimizer: {epochs: 30, batch: 8, rate: 2.0e-3, weight_decay: 0.05, schedule: cosine, warmup: 0.05, clip_norm: 10}
