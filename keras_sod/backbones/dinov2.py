"""DINOv2 (Oquab et al. 2023)."""

from keras import layers

from keras_sod.backbones.transformer import LayerNorm, PatchEmbedding, TokenGrid, TransformerBlock
from keras_sod.backbones.weight_loading import TorchWeightMapper
from keras_sod.layers.base import Tensor

# The transformer runs at 14/24 of the input size: boundaries need more resolution than semantics.
STRIDE = 24
_OUTPUT_BLOCKS = (3, 6, 9, 12)
_HEAD_WIDTH = 64


def build_dinov2(images: Tensor, mapper: TorchWeightMapper, width: int) -> dict[int, Tensor]:
    """Return one feature: the normalized tokens of four blocks, concatenated along channels."""
    embedding = PatchEmbedding(width=width, stride=STRIDE, patch=14, grid=37, name="embedding")
    tokens = embedding(images)
    mapper.map_layer("embeddings.patch_embeddings.projection", embedding.kernel, embedding.bias)
    mapper.map_variable("embeddings.cls_token", embedding.class_token)
    mapper.map_variable("embeddings.position_embeddings", embedding.positions)
    norm, block_outputs = LayerNorm(name="norm"), []
    for number in range(1, max(_OUTPUT_BLOCKS) + 1):
        block = TransformerBlock(heads=width // _HEAD_WIDTH, name=f"block{number}")
        tokens = block(tokens)
        _map_block_weights(block, mapper, f"encoder.layer.{number - 1}")
        if number in _OUTPUT_BLOCKS:
            block_outputs.append(norm(tokens))
    mapper.map_layer("layernorm", *norm.weights)
    return {STRIDE: TokenGrid(STRIDE)([layers.Concatenate()(block_outputs), images])}


def _map_block_weights(block: TransformerBlock, mapper: TorchWeightMapper, key: str) -> None:
    sublayers = {
        "norm1": block.attention_norm,
        "attention.attention.query": block.query,
        "attention.attention.key": block.key,
        "attention.attention.value": block.value,
        "attention.output.dense": block.merge,
        "norm2": block.mlp_norm,
        "mlp.fc1": block.expand,
        "mlp.fc2": block.contract,
    }
    for name, layer in sublayers.items():
        mapper.map_layer(f"{key}.{name}", *layer.weights)
    mapper.map_variable(f"{key}.layer_scale1.lambda1", *block.add_attended.weights)
    mapper.map_variable(f"{key}.layer_scale2.lambda1", *block.add_mixed.weights)
