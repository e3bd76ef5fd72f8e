"""Exact pixel metrics from SciPy and scikit-learn, which hold every pixel in memory."""

import numpy as np
from scipy import ndimage
from sklearn import metrics


def compute_reference_metrics(maps, masks):
    """Return the pixel AUROC and the AUPRO, from a sweep over every distinct value."""
    resized = [
        ndimage.zoom(x, np.divide(y.shape, x.shape), order=1, mode="nearest", grid_mode=True)
        for x, y in zip(maps, masks, strict=True)
    ]
    values, labels = (np.concatenate([x.ravel() for x in arrays]) for arrays in (resized, masks))
    fpr, _, thresholds = metrics.roc_curve(labels, values, drop_intermediate=False)
    overlaps = []
    for image, mask in zip(resized, masks, strict=True):
        regions, region_count = ndimage.label(mask, np.ones((3, 3)))
        for region in (np.sort(image[regions == i + 1]) for i in range(region_count)):
            overlaps.append(1 - np.searchsorted(region, thresholds) / len(region))
    midpoints = (np.arange(100_000) + 0.5) * 0.3 / 100_000
    aupro = np.interp(midpoints, fpr, np.mean(overlaps, 0)).mean()
    return metrics.roc_auc_score(labels, values), aupro
