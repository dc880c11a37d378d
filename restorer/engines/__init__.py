"""Inference engines behind one interface: TensorRT, torch on CUDA, and OpenVINO on the CPU."""
