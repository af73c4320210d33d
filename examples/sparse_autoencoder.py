"""A sparse autoencoder on scikit-learn's digits: the cardinality layer beside a hard top-k.

Run with ``python examples/sparse_autoencoder.py``. Each activation gets the learning rate that
suits it on validation rows, and is then scored on test rows over three seeds.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from rbmkit.nn import CardinalityMarginals, KSubsetSample

N_UNITS, K, N_STEPS, BATCH_SIZE = 128, 8, 1500, 64
LEARNING_RATES, SEEDS = (0.003, 0.01, 0.03, 0.1, 0.3), (0, 1, 2)


def keep_largest(values):
    largest = values.topk(K, sorted=False)
    return torch.zeros_like(values).scatter(-1, largest.indices, largest.values)


ACTIVATIONS = {
    "CardinalityMarginals": CardinalityMarginals(K),
    "KSubsetSample": KSubsetSample(K),
    "top-k of sigmoid": lambda logits: keep_largest(logits.sigmoid()),
    "top-k of ReLU": lambda logits: keep_largest(logits.relu()),
}


def train(activation, rows, learning_rate, seed):
    torch.manual_seed(seed)
    encoder, decoder = nn.Linear(64, N_UNITS), nn.Linear(N_UNITS, 64)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], learning_rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, N_STEPS)
    for _ in range(N_STEPS):
        batch = rows[torch.randint(len(rows), (BATCH_SIZE,))]
        loss = (decoder(activation(encoder(batch))) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    encoder.requires_grad_(False)
    return lambda x: activation(encoder(x)), decoder.requires_grad_(False)


def unexplained(reconstruction, rows):
    """Squared error, in percent of the rows' variance."""
    return 100 * ((reconstruction - rows).square().mean() / rows.var(0).mean()).item()


def main():
    pixels, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(pixels), generator=torch.Generator().manual_seed(0))
    training, validation, test = order.split([1097, 300, 400])
    rows = torch.tensor(pixels / 16).float()
    rows -= rows[training].mean(0)

    print("activation, rate, error %, error % from k units, dead units, probe accuracy %")
    for name, activation in ACTIVATIONS.items():
        errors = {}
        for rate in LEARNING_RATES:
            encode, decode = train(activation, rows[training], rate, SEEDS[0])
            errors[rate] = unexplained(decode(encode(rows[validation])), rows[validation])
        rate, scores = min(errors, key=errors.get), []
        for seed in SEEDS:
            encode, decode = train(activation, rows[training], rate, seed)
            codes = encode(rows)
            usage = (keep_largest(codes[training]) > 0).float().mean(0)
            probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
            probe.fit(codes[training], labels[training])
            scores.append(
                [
                    unexplained(decode(codes[test]), rows[test]),
                    unexplained(decode(keep_largest(codes[test])), rows[test]),
                    (usage < 0.1 * K / N_UNITS).sum().item(),
                    100 * probe.score(codes[test], labels[test]),
                ]
            )
        spreads, means = torch.std_mean(torch.tensor(scores), 0)
        cells = [f"{mean:.1f} ± {spread:.1f}" for mean, spread in zip(means, spreads, strict=True)]
        print(name, rate, *cells, sep=", ")


if __name__ == "__main__":
    main()
