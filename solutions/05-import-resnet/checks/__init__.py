"""05-import-resnet: a translator from PyTorch's graphs into Relax, and passes that make them cheaper."""

from .fast import conv_tile, panel_conv, winograd_weights
from .fusion import fuse_kernels
from .layers import import_batch_norm, import_conv
from .passes import fold_graph, fold_weights
from .walk import missing_operators, translate
