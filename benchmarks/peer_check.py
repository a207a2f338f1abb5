"""`peers.py --check`: the Numba stand-ins against River and PyTorch, and every peer against leakage."""

import numpy as np
from peer_features import WINDOW, samples
from peer_lstm import HIDDEN, lstm_start, run_lstm
from peer_models import PEERS, forecast, run_rls, with_constant
from river import linear_model


def check(task, sites, rows=1000):
    """Print how far the stand-ins are from the real tools, and look for leakage."""
    import torch

    step, site = task["horizon"], sites[0].iloc[:rows]
    data = samples(task, site, step)

    def compare(name, ours, learn, predict):
        gap = 0.0
        for t in range(WINDOW + step, rows):
            if np.isfinite(data.label[t - step]):
                learn(t - step)
            gap = max(gap, abs(predict(t) - ours[t]))
        print(f"{name}: largest difference {gap:.1e} (labels have size about 1)")

    x = with_constant(data.filled)
    dicts = [dict(enumerate(row)) for row in x.tolist()]
    # With smoothing on, river's alpha acts as a prior variance instead of a precision.
    for forget, options in [(1.0, {"alpha": 10}), (0.998, {"alpha": 1 / (10 * 0.002), "smoothing": 0.998})]:
        model = linear_model.BayesianLinearRegression(**options)
        compare(
            f"rls, forgetting {forget}, against river",
            run_rls(x, data.label, step, 10.0, forget),
            lambda t, model=model: model.learn_one(dicts[t], data.label[t]),
            lambda t, model=model: model.predict_one(dicts[t]),
        )

    x = np.ascontiguousarray(data.standard, np.float32)
    d, start = x.shape[1], torch.tensor(lstm_start(x.shape[1]))
    net, head = torch.nn.LSTM(d, HIDDEN), torch.nn.Linear(HIDDEN, 1)
    params = [*net.parameters(), *head.parameters()]
    values = [start[:d].T, start[d:-3].T, start[-3], start[-2], start[-1, :HIDDEN], start[-1, HIDDEN]]
    for param, value in zip(params, values, strict=False):
        param.data.copy_(value)
    optimiser = torch.optim.Adam(params, 0.001)

    def output(t):
        return head(net(torch.tensor(x[t - WINDOW + 1 : t + 1]))[0][-1])[0]

    def learn(t):
        optimiser.zero_grad()
        ((output(t) - data.label[t]) ** 2).backward()
        optimiser.step()

    compare(
        "lstm against PyTorch", run_lstm(x, data.label, step, 0.001, lstm_start(d)), learn, lambda t: output(t).item()
    )

    cut, site = 200, site.iloc[:300]  # cutoff 199 is also the first use of a refitted LightGBM
    altered = site.astype(dict.fromkeys([task["target"], *task["past"]], float))
    altered.loc[cut:, [task["target"], *task["past"]]] *= 3
    for peer in PEERS:
        a, b = forecast(peer, task, [site]), forecast(peer, task, [altered])
        same = all(np.array_equal(a[s][c][:, :cut], b[s][c][:, :cut], equal_nan=True) for s in a for c in a[s])
        print(f"{peer}: {'causal' if same else 'LEAKS'}")
