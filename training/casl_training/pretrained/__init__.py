"""Pretrained eyes and ears. Each is a frozen ONNX graph, which training and the robot both run."""
