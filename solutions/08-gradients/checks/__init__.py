"""08-gradients: five backward rules as tensor expressions, a registered gradient, and a training step."""

from .conv import conv_data_grad, conv_weight_grad
from .sums import broadcast_grad, sum_grad
from .swish import swish_grad
from .take import take_grad
from .training import train_step
