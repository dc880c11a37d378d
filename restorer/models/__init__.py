"""Networks and model files. `card`, `migration` and `serialization` do not import torch."""
