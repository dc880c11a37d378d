"""Fit the weights of the repairer's decision rule, for imaging/defect_selection.py.

python benchmarks/repair_rule.py DATA_DIRECTORY [REPAIR_MODEL]

The objective is the mean PSNR of each kind of scene under relaxed (sigmoid) decisions, with large
false repairs counted several times over, plus a reward for each speck that stands out.
"""

import sys
from typing import NamedTuple

import numpy as np
import torch
from repair_scenes import DENOISED_KINDS, SceneGenerator

from restorer import Restorer
from restorer.formats.base import Page
from restorer.imaging import defect_selection
from restorer.imaging.defect_selection import CANDIDATE_LOGIT, WEIGHTS, Components, Evidence
from restorer.pipeline.repair.network_detector import NetworkDetector
from restorer.pipeline.repair.proposals import TileInput

# The weight of each kind, and the squared error below which its PSNR stops mattering.
KIND_WEIGHTS = {
    "real_dust": (1.0, 1e-6),
    "outlines": (0.6, 1e-6),
    "sparse_dust": (0.4, 2e-5),
    "wear": (0.8, 1e-5),
    "uncertain_wear": (0.8, 1e-5),
    "dusty_marks": (0.3, 1e-5),
    "undamaged": (1.3, 1e-4),
    "pages": (0.5, 1e-5),
    "lookalikes": (0.3, 5e-5),
}
# Signs that the weights must have, which keeps the rule sensible on scans unlike these scenes.
POSITIVE_FEATURES = ("logit", "opacity", "sharpness", "isolation", "log_density", "log_speck")
NEGATIVE_FEATURES = ("elongation", "energy", "continuation", "clutter", "opposite")


class Samples(NamedTuple):
    kinds: np.ndarray  # of each scene
    errors: np.ndarray  # the mean squared error of each scene without any repair
    scenes: np.ndarray  # the scene of each component
    features: np.ndarray
    gains: np.ndarray  # the decrease of its scene's error if a component is repaired
    energies: np.ndarray


def extract_components(restorer, scan):
    """Return the proposal for `scan`, and its components or None."""
    page, pipeline = Page.from_array(scan[..., None], None), restorer.pipeline
    estimate = pipeline.estimate_noise(page)
    network = pipeline.runtime.load_network(restorer.models[1])
    detector = NetworkDetector(page, estimate, restorer.settings, network, halo=0)
    proposal = detector.propose_repairs(TileInput(scan[..., None], None, None))
    if not len(proposal.candidates):
        return proposal, None
    rows, columns = np.divmod(proposal.candidates, scan.shape[1])
    return proposal, Components(rows, columns, proposal.evidence[Evidence.CONTRAST])


def compute_features(components, evidence, shape):
    density = defect_selection.DetectionDensity(*shape)
    density.add_pixels(components.rows, components.columns, evidence)
    return defect_selection.compute_features(components, evidence, density)


def collect_samples(data_directory, model):
    restorer, denoiser = Restorer(repair=True, repair_model=model, jobs=1), Restorer(jobs=1)
    rng, kinds, errors, rows = np.random.default_rng(0), [], [], []
    for kind, scan, expected in SceneGenerator(data_directory, seed=0).iterate_scenes():
        unrepaired = denoiser.clean_array(scan) if kind in DENOISED_KINDS else scan
        proposal, components = extract_components(restorer, scan)
        before, after = (
            np.square(image.clip(0, 1) - expected)
            for image in (unrepaired, scan + proposal.residuals[0])
        )
        for variant in (kind, "uncertain_wear") if kind == "wear" else (kind,):
            kinds.append(variant)
            errors.append(before.mean())
            if components is None:
                continue
            gains = components.compute_sum((before - after).take(proposal.candidates)) / scan.size
            evidence = proposal.evidence.copy()
            if variant == "uncertain_wear":  # real wear gets lower logits than drawn wear
                logits, is_defect = evidence[Evidence.LOGIT], (gains > 0)[components.labels]
                logits -= is_defect * (logits - CANDIDATE_LOGIT) * rng.uniform(0.3, 0.75)
            features = compute_features(components, evidence, scan.shape)
            columns = (np.full(len(gains), len(kinds) - 1), features, gains, components.energy)
            is_eligible = defect_selection.find_eligible_components(components, evidence, features)
            rows.append([column[is_eligible] for column in columns])
    return Samples(np.array(kinds), np.array(errors), *map(np.concatenate, zip(*rows, strict=True)))


def fit_weights(samples, false_repair_cost=6, speck_reward=2, speck_cost=2, logistic_weight=0.7):
    """Return the weights as (feature, speck or large)."""
    kinds, errors, scenes, features, gains, energies = samples
    count = len(WEIGHTS)
    kind_weights, floors = np.array([KIND_WEIGHTS[kind] for kind in kinds]).T
    scene_weights = kind_weights / np.array([(kinds == kind).sum() for kind in kinds])
    largeness, plain = features[:, count], features[:, :count] + features[:, count:]
    is_defect, visibility = gains > 0, energies / (energies + 1)
    gains = np.where(is_defect, gains, gains * (1 + false_repair_cost * largeness * visibility))
    isolation = np.exp(plain[:, list(WEIGHTS).index("log_isolation")])
    rewards = np.where(
        is_defect, speck_reward * np.square((isolation / 6).clip(0, 1)), -speck_cost * visibility
    )
    defect_counts = np.bincount(scenes, is_defect, len(kinds))
    rewards *= (scene_weights / np.maximum(defect_counts, 15))[scenes]

    # Importance sampling: most components barely affect the objective.
    importance = np.abs(gains) * (scene_weights / (errors + floors))[scenes] + np.abs(rewards) / 4
    # Limited for each scene, or a field of lamps with thousands of candidates would dominate.
    totals = np.bincount(scenes, importance, len(kinds)) / scene_weights
    importance *= (3 / np.maximum(totals, 3))[scenes]
    probabilities = (importance / importance.mean()).clip(1e-9, 1)
    chosen = np.random.default_rng(0).random(len(gains)) < probabilities
    mean, deviation = plain[chosen].mean(0), plain[chosen].std(0)
    mean[0], deviation[0] = 0, 1  # the bias
    gates = np.stack([1 - largeness, largeness], 1)
    inputs = torch.tensor((((plain - mean) / deviation)[:, :, None] * gates[:, None])[chosen])
    gains, rewards, importance = (
        torch.tensor((values / probabilities)[chosen]) for values in (gains, rewards, importance)
    )
    signs = torch.tensor(
        [
            [-1 if any(word in name for word in NEGATIVE_FEATURES) else 1]
            if any(word in name for word in POSITIVE_FEATURES + NEGATIVE_FEATURES)
            else [0]
            for name in WEIGHTS
        ]
    )
    errors, floors, scene_weights, scenes = map(
        torch.tensor, (errors, floors, scene_weights, scenes[chosen])
    )
    weights = torch.zeros((count, 2), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        scores = inputs.flatten(1) @ weights.flatten()
        remaining = errors.double().index_add(0, scenes, -gains * scores.sigmoid()).clamp(min=0)
        loss = scene_weights @ (10 * torch.log10(remaining + floors)) - rewards @ scores.sigmoid()
        # A logistic term makes the problem nearly convex, and sets the scale of the scores.
        logistic = torch.nn.functional.softplus(-scores * gains.sign())
        loss += logistic_weight * logistic @ importance.clamp(max=0.004)
        loss += 3e-4 * weights[1:].square().sum() + 1e-3 * weights[1:].diff().square().sum()
        loss += 3 * (-signs * weights).relu().square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    result = weights.detach().numpy() / deviation[:, None]
    result[0] -= mean @ result
    return result


def print_scores(label, samples, is_repaired):
    kinds, errors, scenes, _, gains, _ = samples
    remaining = errors - np.bincount(scenes, gains * is_repaired, len(kinds))
    psnr = -10 * np.log10(remaining.clip(1e-6))
    means = " ".join(f"{kind} {psnr[kinds == kind].mean():.2f}" for kind in KIND_WEIGHTS)
    undamaged, pages = psnr[kinds == "undamaged"], psnr[kinds == "pages"]
    print(
        f"{label}: {means}; undamaged under 42 dB {(undamaged < 42).mean():.1%},"
        f" worst {undamaged.min():.1f}; worst page {pages.min():.1f}"
    )


def main():
    samples = collect_samples(sys.argv[1], sys.argv[2] if sys.argv[2:] else "repair")
    weights = fit_weights(samples)
    print_scores("no repair", samples, False)
    print_scores("perfect decisions", samples, samples.gains > 0)
    print_scores("current rule", samples, samples.features @ np.ravel([*WEIGHTS.values()], "F") > 0)
    print_scores("fitted rule", samples, samples.features @ weights.ravel("F") > 0)
    for name, (speck, large) in zip(WEIGHTS, weights, strict=True):
        print(f'    "{name}": ({speck:.2f}, {large:.2f}),')


if __name__ == "__main__":
    main()
