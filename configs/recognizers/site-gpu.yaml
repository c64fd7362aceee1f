# The default on a GPU: `site` with more boxes.
extends: site
tuning: {max_boxes_per_label: 2000, max_boxes_per_track: 12}
optimizer: {batch: 64}
