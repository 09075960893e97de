"""The networks that `benchmarks/compiler.py` times, in their published shapes and with random weights."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from course_utils.resnet import ResNet18, randomised


def _conv(inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class _Inverted(nn.Module):
    """MobileNetV2's block: widen, convolve each channel by itself, and narrow again."""

    def __init__(self, inputs: int, outputs: int, stride: int, factor: int) -> None:
        super().__init__()
        wide, self.adds = inputs * factor, stride == 1 and inputs == outputs
        widen = [*_conv(inputs, wide), nn.ReLU6()] if factor > 1 else []
        self.layers = nn.Sequential(
            *widen, *_conv(wide, wide, 3, stride, wide), nn.ReLU6(), *_conv(wide, outputs)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x) if self.adds else self.layers(x)


def _mobilenet_v2() -> nn.Module:
    layers, inputs = [*_conv(3, 32, 3, 2), nn.ReLU6()], 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, count, stride in stages:
        for number in range(count):
            layers.append(_Inverted(inputs, outputs, 1 if number else stride, 1 if outputs == 16 else 6))
            inputs = outputs
    head = [nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *_conv(320, 1280), *head)


def _vgg() -> nn.Module:
    """VGG-11's convolutions, as they are used on images of 32 x 32."""
    layers, inputs = list[nn.Module](), 3
    for outputs, pools in (64, 1), (128, 1), (256, 0), (256, 1), (512, 0), (512, 1), (512, 0), (512, 1):
        layers += [*_conv(inputs, outputs, 3), nn.ReLU(), *[nn.MaxPool2d(2)] * pools]
        inputs = outputs
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10))


def _mlp() -> nn.Module:
    hidden = [layer for n in (256, 512) for layer in (nn.Linear(n, 512), nn.GELU(), nn.LayerNorm(512))]
    return nn.Sequential(*hidden, nn.Linear(512, 10))


def _encoder() -> nn.Module:
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


class _Published(nn.Module):
    """A model of the `transformers` library, as a function of one tensor. Token 0 is padding."""

    def __init__(self, kind: str, **sizes: int | bool) -> None:
        import transformers

        super().__init__()
        self.model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
        self.has_mask = kind != "vit"

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.model(x, attention_mask=x != 0) if self.has_mask else self.model(x)).last_hidden_state


def _transformer(
    kind: str, width: int, layers: int, heads: int, **more: int | bool
) -> Callable[[], nn.Module]:
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return partial(_Published, kind, **sizes, **more)


def _numbers(*shape: int) -> Callable[[int], torch.Tensor]:
    return lambda batch: torch.randn(batch, *shape)


def _tokens(count: int) -> Callable[[int], torch.Tensor]:
    return lambda batch: torch.randint(1, 1000, (batch, count))


#: Each model's network, its input for a batch, and its small and large batch.
MODELS = {
    "MLP": (_mlp, _numbers(256), (16, 512)),
    "TransformerEncoder": (_encoder, _numbers(64, 128), (1, 16)),
    "all-MiniLM-L6-v2": (_transformer("bert", 384, 6, 12, intermediate_size=1536), _tokens(32), (1, 16)),
    "DistilGPT2": (_transformer("gpt2", 768, 6, 12, use_cache=False), _tokens(32), (1, 8)),
    "ViT-Tiny": (_transformer("vit", 192, 12, 3, intermediate_size=768), _numbers(3, 224, 224), (1, 8)),
    "VGG-11": (_vgg, _numbers(3, 32, 32), (1, 32)),
    "ResNet-18": (ResNet18, _numbers(3, 224, 224), (1, 8)),
    "MobileNetV2": (_mobilenet_v2, _numbers(3, 224, 224), (1, 8)),
}


def network(name: str) -> nn.Module:
    torch.manual_seed(0)
    return randomised(MODELS[name][0]()).eval()
