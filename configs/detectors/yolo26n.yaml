extends: yolo26m
model: yolo26n.yaml
weights: hf://Ultralytics/YOLO26/yolo26n.pt
image_size: 640
