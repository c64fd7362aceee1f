# The default on a CPU. These keys replace those of the initial model, of which only the classifier changes.
continues: [probe, matanet, tsvt]
initial_model: starter
tuning: {max_boxes_per_label: 200}
refit: true
class_balance: 0.75
recording_balance: 0.5
augmentation: {box_jitter: 0}
optimizer: {batch: 16}
detector_teachers: []
background_fraction: 0
teacher: null
refit_teacher: null
