# The default on a GPU: `site` with more augmented copies and more epochs.
extends: site
tuning: {augmented_copy_count: 11, max_image_count: 1500}
optimizer: {epochs: 40, batch: 2}
