"""The networks that `compare_gpu.py` times, with seeded weights, so that nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

TOKENS = 128
VOCABULARY = 30522


@dataclass
class Network:
    """How to make a model, and the shape of one input. A shape of one size is a row of tokens."""

    make: Callable[[], nn.Module]
    shape: tuple[int, ...] = (3, 224, 224)

    def sample(self, batch: int) -> Tensor:
        shape = (batch, *self.shape)
        return torch.randint(VOCABULARY, shape) if len(self.shape) == 1 else torch.randn(shape)

    def seeded(self) -> nn.Module:
        torch.manual_seed(0)
        model = self.make()
        # Untrained norms would pass their inputs through: give them one batch's statistics.
        norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        if norms:
            with torch.no_grad():
                model.cuda().train()(self.sample(8).cuda())
        return model.cpu().eval()


class OneOutput(nn.Module):
    """Keeps one entry of a model that returns a dictionary."""

    def __init__(self, model: nn.Module, key: str) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[self.key]


def from_torchvision(name: str) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name)


def from_timm(name: str) -> nn.Module:
    import timm

    # Some blocks would otherwise start with a last scale of zero, which hides their errors.
    model = timm.create_model(name)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)
    return model


def bert(width: int, layers: int) -> nn.Module:
    from transformers import BertConfig, BertModel

    config = BertConfig(vocab_size=VOCABULARY, hidden_size=width, intermediate_size=4 * width)
    config.num_hidden_layers = layers
    return OneOutput(BertModel(config, add_pooling_layer=False), "last_hidden_state")


def whisper_encoder() -> nn.Module:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(
        d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048
    )
    return OneOutput(WhisperEncoder(config), "last_hidden_state")


def feature_pyramid() -> nn.Module:
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    pyramid = resnet_fpn_backbone(backbone_name="resnet34", weights=None, norm_layer=nn.BatchNorm2d)
    return OneOutput(pyramid, "0")


def deeplab() -> nn.Module:
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    return OneOutput(deeplabv3_mobilenet_v3_large(weights_backbone=None), "out")


ZOO = {
    "resnet18": Network(partial(from_torchvision, "resnet18")),
    "resnet50": Network(partial(from_torchvision, "resnet50")),
    "mobilenetv2": Network(partial(from_torchvision, "mobilenet_v2")),
    "minilm": Network(partial(bert, 384, 6), (TOKENS,)),
    "bert-base": Network(partial(bert, 768, 12), (TOKENS,)),
    "vit-base": Network(partial(from_timm, "vit_base_patch16_224")),
}
OTHERS = {
    "regnety-1.6gf": Network(partial(from_torchvision, "regnet_y_1_6gf")),
    "convnext-t": Network(partial(from_torchvision, "convnext_tiny")),
    "efficientnet-b0": Network(partial(from_torchvision, "efficientnet_b0")),
    "resnext50": Network(partial(from_torchvision, "resnext50_32x4d")),
    "pyramid": Network(feature_pyramid, (3, 512, 512)),
    "swin-t": Network(partial(from_torchvision, "swin_t")),
    "mobilevit-s": Network(partial(from_timm, "mobilevit_s"), (3, 256, 256)),
    "whisper-base": Network(whisper_encoder, (80, 3000)),
    "deeplabv3": Network(deeplab, (3, 512, 512)),
    "densenet121": Network(partial(from_torchvision, "densenet121")),
}
# Kept out of all tuning, to show how the rules carry over.
UNSEEN = {
    "inception-v3": Network(partial(from_timm, "inception_v3"), (3, 299, 299)),
    "mobilenetv3": Network(partial(from_torchvision, "mobilenet_v3_large")),
    "efficientnetv2-s": Network(partial(from_torchvision, "efficientnet_v2_s"), (3, 384, 384)),
    "pvtv2-b1": Network(partial(from_timm, "pvt_v2_b1")),
}
GROUPS = {"zoo": ZOO, "others": OTHERS, "unseen": UNSEEN}
NETWORKS = ZOO | OTHERS | UNSEEN
