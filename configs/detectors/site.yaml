# The default on a CPU. These keys replace those of the initial model, whose head gains an update for the site.
continues: [dino-yolo]
initial_model: starter
tuning: {augmented_copy_count: 3, max_image_count: 480}
refit: true
zoom: 1.5
appearance:
  {brightness: 0.3, contrast: 0.3, saturation: 0.3, hue: 0.03, cast: 0.2, gamma: 0.2, haze: 0,
   greyscale_fraction: 0, noise: 0, blur_share: 0}
optimizer:
  {kind: adamw, epochs: 20, batch: 1, rate: 3.0e-4, weight_decay: 0, schedule: cosine, warmup: 0.05,
   clip_norm: 10, average_from: null}
training_image_size: null
max_frames_per_video: 100
teachers: []
partial_background_weight: 0.5
default_conf: null
