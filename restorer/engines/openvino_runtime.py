"""OpenVINO, with its telemetry off. Import it from here and nowhere else."""

import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino

__all__ = ["openvino"]
