"""13-backend: a backend for `torch.compile`, from Dynamo's graph to kernels."""

from .front import backend_dynamo
from .programs import backend_convnet, backend_mlp, backend_transformer

__all__ = ["backend_convnet", "backend_dynamo", "backend_mlp", "backend_transformer"]
