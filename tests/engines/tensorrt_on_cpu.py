"""Run by test_tensorrt.py: builds real plans with restorer's code, on a machine with no GPU.

Only torch-tensorrt's device queries are replaced. The plans cannot be executed.
"""

import inspect
import json
from types import SimpleNamespace

import torch
import torch._dynamo

properties = SimpleNamespace(major=8, minor=9, name="none", total_memory=2**34)
torch.cuda.get_device_capability = lambda device=None: (properties.major, properties.minor)
torch.cuda.get_device_properties = lambda device=None: properties
torch.cuda.current_device = lambda: 0
torch.cuda.mem_get_info = lambda device=None: (properties.total_memory, properties.total_memory)
torch._C._CudaDeviceProperties = object

REQUIRED_ATTRIBUTES = {
    "Runtime": ["deserialize_cuda_engine"],
    "ICudaEngine": ["create_execution_context", "num_io_tensors", "get_tensor_name"],
    "IExecutionContext": [
        "set_input_shape",
        "get_tensor_shape",
        "set_tensor_address",
        "execute_async_v3",
    ],
}


def main():
    import tensorrt
    from torch_tensorrt import dynamo

    from restorer.engines.tensorrt import build_plan
    from restorer.models.serialization import load_model

    original_convert = dynamo.convert_exported_program_to_serialized_trt_engine
    original_lower = dynamo._compiler.post_lowering
    report = {"unknown_keywords": [], "unconverted": [], "dtypes": set(), "plans": []}

    def convert_program(program, **keywords):
        known_keywords = inspect.signature(original_convert).parameters.keys()
        report["unknown_keywords"] += keywords.keys() - known_keywords
        return original_convert(program, **keywords | {"device": "cuda:0"})

    def build_without_loading(builder, network, config):
        """The original builds a plan and then loads it onto the GPU."""
        inputs = map(network.get_input, range(network.num_inputs))
        report["plans"].append({"input_shapes": {each.name: list(each.shape) for each in inputs}})
        plan = builder.build_serialized_network(network, config)
        return plan and SimpleNamespace(
            serialize=lambda: plan, get_aliased_input_tensor=lambda name: None
        )

    def record_lowered_graph(*arguments):
        module = original_lower(*arguments)
        for node in module.graph.nodes:
            if isinstance(value := node.meta.get("val"), torch.Tensor):
                report["dtypes"].add(str(value.dtype))
            if node.op == "call_function" and node not in dynamo.conversion.DYNAMO_CONVERTERS:
                report["unconverted"].append(str(node.target))
        return module

    tensorrt.Builder.build_engine_with_config = build_without_loading
    dynamo.convert_exported_program_to_serialized_trt_engine = convert_program
    dynamo._compiler.post_lowering = record_lowered_graph
    for model in map(load_model, ("standard", "repair")):
        plan = build_plan(model, (model.card.input_channel_count, 128, 128), torch.device("cpu"))
        report["plans"][-1].update(input_names=plan.input_names, size=len(plan.data))
    report["missing_attributes"] = [
        name
        for class_name, names in REQUIRED_ATTRIBUTES.items()
        for name in names
        if not hasattr(getattr(tensorrt, class_name), name)
    ]
    print(json.dumps(report, default=list))


if __name__ == "__main__":
    main()
