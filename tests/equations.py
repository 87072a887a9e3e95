"""The papers' equations in NumPy, for one (height, width, channels) image."""

from functools import partial

import numpy as np


def apply_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def apply_relu(x):
    return np.maximum(x, 0)


def apply_softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def apply_conv(x, kernel, bias=0, dilation=1):
    padding = dilation * (len(kernel) // 2)
    padded = np.pad(x, ((padding, padding), (padding, padding), (0, 0)))
    total = 0
    for i, j in np.ndindex(kernel.shape[:2]):
        total += padded[i * dilation :, j * dilation :][: len(x), : x.shape[1]] @ kernel[i, j]
    return total + bias


def apply_conv_norm(x, weights, dilation=1):
    kernel, gamma, beta, mean, variance = weights
    return apply_relu(
        (apply_conv(x, kernel, 0, dilation) - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    )


def upsample_bilinear(x, reference):
    """Resize to the size of `reference`, with half-pixel centers."""
    for axis in (0, 1):
        source_size, target_size = x.shape[axis], reference.shape[axis]
        coordinates = (np.arange(target_size) + 0.5) * source_size / target_size - 0.5
        x = np.apply_along_axis(partial(np.interp, coordinates, range(source_size)), axis, x)
    return x


def compute_fc_perception(f, w1, b1, w2, b2):
    """Eq. 1."""
    height, width, _ = f.shape
    pooled = [
        f[i * height // 2 : -(-(i + 1) * height // 2), j * width // 2 : -(-(j + 1) * width // 2)]
        for i, j in np.ndindex(2, 2)
    ]
    flat = np.concatenate([cell.max(axis=(0, 1)) for cell in pooled])
    return 2 * apply_sigmoid(apply_relu(flat @ w1[0, 0] + b1) @ w2[0, 0] + b2)


def compute_spatial_memory_unit(f, w1, b1, w2, b2):
    """Eq. 2."""
    return np.mean(2 * apply_sigmoid(apply_conv(apply_sigmoid(apply_conv(f, w1, b1)), w2, b2)))


def compute_channel_memory_unit(f, w, b):
    """Eq. 3."""
    return np.mean(2 * apply_sigmoid(f.mean(axis=(0, 1)) @ w[0, 0] + b))


def split_quadrants(f):
    """Eq. 6 and 7."""
    f = np.pad(f, ((0, len(f) % 2), (0, f.shape[1] % 2), (0, 0)))
    h, w = len(f) // 2, f.shape[1] // 2
    return f[:h, :w], f[:h, w:], f[h:, :w], f[h:, w:]


def join_quadrants(a, b, c, d, reference):
    return np.vstack([np.hstack([a, b]), np.hstack([c, d])])[: len(reference), : reference.shape[1]]


def apply_pvm(f, w1, b1, w2, b2):
    """Eq. 7 to 9."""
    compared = apply_relu(apply_conv(np.dstack(split_quadrants(f)), w1, b1))
    return f + f * apply_sigmoid(
        apply_conv(join_quadrants(*np.dsplit(compared, 4), reference=f), w2, b2)
    )


def apply_ieo(f1, w, regional, integrate, peripheral, foveal, project):
    """Eq. 6 to 14, and the projection back to the input's channels."""
    f2 = join_quadrants(
        *(apply_pvm(f, *weights) for f, weights in zip(split_quadrants(f1), regional, strict=True)),
        reference=f1,
    )
    f3 = apply_conv_norm(np.dstack([f1, f2]), integrate)
    w1, w2, w3 = 3 * apply_softmax(w)
    f4 = np.dstack(
        [w1 * apply_pvm(f3, *peripheral), w2 * apply_conv_norm(f1, foveal, dilation=5), w3 * f1]
    )
    return apply_conv_norm(f4, project)


def compute_bce_loss(g, p):
    """Eq. 16, as a mean."""
    return -np.mean(g * np.log(p) + (1 - g) * np.log(1 - p))


def compute_cel_loss(g, p):
    """Eq. 17."""
    return np.sum(p + g - 2 * g * p) / np.sum(g + p)


def compute_iou_loss(g, p):
    return 1 - np.sum(p * g) / np.sum(p + g - p * g)


def compute_ssim_loss(g, p):
    gaussian = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    window = np.outer(gaussian, gaussian)[..., None, None] / gaussian.sum() ** 2
    mean_g, mean_p = apply_conv(g, window), apply_conv(p, window)
    variance_g, variance_p = (
        apply_conv(g * g, window) - mean_g**2,
        apply_conv(p * p, window) - mean_p**2,
    )
    covariance = apply_conv(g * p, window) - mean_g * mean_p
    numerator = (2 * mean_g * mean_p + 1e-4) * (2 * covariance + 9e-4)
    denominator = (mean_g**2 + mean_p**2 + 1e-4) * (variance_g + variance_p + 9e-4)
    return 1 - np.mean(numerator / denominator)
