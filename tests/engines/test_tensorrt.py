import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

KIT_DIRECTORY = os.environ.get("TENSORRT_KIT")


@pytest.mark.skipif(not KIT_DIRECTORY, reason="set TENSORRT_KIT to the output of .ci/tensorrt-kit")
def test_real_converters_build_fp16_plans_with_named_dynamic_inputs():
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("tensorrt_on_cpu.py")],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([KIT_DIRECTORY, str(ROOT)])},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout.splitlines()[-1])
    assert report["unknown_keywords"] == report["unconverted"] == report["missing_attributes"] == []
    assert report["dtypes"] == ["torch.float16"]
    assert len(report["plans"]) == 2
    for plan in report["plans"]:
        assert plan["input_names"] == list(plan["input_shapes"]) == ["tiles", "condition"]
        assert plan["input_shapes"]["tiles"][2:] == [-1, -1]
        assert plan["size"] > 500_000  # it holds the weights
