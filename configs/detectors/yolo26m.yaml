# The MATANet paper's detector.
architecture: yolo
model: yolo26m.yaml
weights: hf://Ultralytics/YOLO26/yolo26m.pt
image_size: 1024
epochs: 100
