"""Forecasting: the past 48 hours of electricity demand predict the next, by a GRU, an LSTM and AR(48)."""

import time

import numpy as np
import pyarrow.csv
import torch
from common import arguments, panels, save, show
from sklearn.linear_model import LinearRegression

from textjury.nn import GRU, LSTM
from textjury.training import Recipe, train

PAST, UNITS, BATCH, WEEK = 48, 32, 96, 7 * 24
options = arguments(
    __doc__,
    data="vic_elec.csv.gz",
    published="The Australian Energy Market Operator's data is vic_elec in the R package tsibbledata. "
    "Save it as CSV with the columns time (ISO 8601, with its offset) and demand.",
    epochs=30,
    seed=0,
)

# 1. The file has a reading every half hour, and the recipe speaks of hours, so average within each hour.
# Times are read with their offsets: local clocks repeat an hour each autumn.
table = pyarrow.csv.read_csv(options.data)
table = table.rename_columns([name.lower() for name in table.column_names])
gaps = np.unique(np.diff(table["time"].to_numpy()) / np.timedelta64(1, "m"))
if len(gaps) != 1 or gaps[0] <= 0 or 60 % gaps[0]:
    raise SystemExit(f"Readings must be in order and evenly divide an hour, but are {gaps} minutes apart.")
per_hour = int(60 / gaps[0])
demand = table["demand"].to_numpy()[: len(table) // per_hour * per_hour].reshape(-1, per_hour).mean(1)
print(f"{len(table):,} readings {gaps[0]:.0f} minutes apart make {len(demand):,} hours.")

# 2. Split in time order: 70% trains, 15% picks the epoch and the last 15% tests. A random split would
# train on the future. For the same reason, only training hours set the scale.
valid_from, test_from = int(0.7 * len(demand)), int(0.85 * len(demand))
train_hours, valid_hours, test_hours = torch.arange(PAST, len(demand)).tensor_split(
    [valid_from - PAST, test_from - PAST]
)
mean, deviation = demand[:valid_from].mean(), demand[:valid_from].std()
scaled = torch.tensor((demand - mean) / deviation, dtype=torch.float32)


def before(hours):
    """(hours, 48): what is known when each hour is forecast."""
    return scaled[hours[:, None] + torch.arange(-PAST, 0)]


class Forecaster(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer, self.head = kind(1, UNITS, batch_first=True), torch.nn.Linear(UNITS, 1)
        if kind is LSTM:  # PyTorch's LSTM only adds its two biases together, so one is enough
            self.layer.bias_hh_l0.requires_grad_(False).zero_()

    def forward(self, past):
        states, _ = self.layer(past[:, :, None])  # (hours, 48, units)
        return self.head(states[:, -1])[:, 0]


def trainable(module):
    return sum(weights.numel() for weights in module.parameters() if weights.requires_grad)


def fit(network):
    def loss(hours):
        return (network(before(hours)) - scaled[hours]).square().mean()

    loss(train_hours[:1]).backward()  # loads or compiles the kernels, which is not training time
    network.zero_grad()
    started = time.perf_counter()
    history = train(
        network,
        batches=lambda: train_hours[torch.randperm(len(train_hours))].split(BATCH),
        loss=loss,
        validate=lambda: loss(valid_hours).item(),
        recipe=Recipe(epochs=options.epochs, learning_rate=0.01, schedule="linear", patience=options.epochs),
    )
    return history, time.perf_counter() - started


# 3. Forecast each test hour. The naive forecasts learn nothing, and show what an error is worth.
past = before(test_hours)
forecasts = {"The last hour": past[:, -1].numpy(), "A day before": past[:, -24].numpy()}
parameters, seconds = dict.fromkeys(forecasts, 0), dict.fromkeys(forecasts, 0.0)

started = time.perf_counter()
linear = LinearRegression().fit(before(train_hours).double().numpy(), scaled[train_hours].double().numpy())
seconds["AR(48)"], parameters["AR(48)"] = time.perf_counter() - started, linear.coef_.size + 1
forecasts["AR(48)"] = linear.predict(past.double().numpy())

networks = {}
for kind in (GRU, LSTM):
    torch.manual_seed(options.seed)
    name, network = kind.__name__, Forecaster(kind)
    history, seconds[name] = fit(network)
    networks[name], parameters[name] = network, trainable(network)
    with torch.no_grad():
        forecasts[name] = network(past).numpy()
    print(
        f"The {name} has {trainable(network.layer):,} parameters in its layer and {trainable(network.head)} "
        f"in its head. It keeps epoch {history.best_epoch} of {len(history.valid_loss)}."
    )

# 4. Judge in megawatts.
errors = {name: forecast * deviation + mean - demand[test_from:] for name, forecast in forecasts.items()}
rmse = {name: np.sqrt(np.mean(error**2)) for name, error in errors.items()}
show(
    f"One hour ahead, on the last {len(test_hours):,} hours",
    ["Forecast", "RMSE (MW)", "Parameters", "Training (s)"],
    [(name, f"{rmse[name]:.1f}", f"{parameters[name]:,}", f"{seconds[name]:.2f}") for name in forecasts],
)

# Is the lead luck? Neighbouring hours err together, so draw whole weeks, the same ones for every model.
best, *others = sorted(rmse, key=rmse.get)
week = np.arange(len(test_hours)) // WEEK
draws = np.random.default_rng(options.seed).integers(week[-1] + 1, size=(2000, week[-1] + 1))
drawn = {
    name: np.sqrt(np.bincount(week, error**2)[draws].sum(1) / np.bincount(week)[draws].sum(1))
    for name, error in errors.items()
}
for name in others:
    low, high = np.quantile(drawn[name] - drawn[best], [0.025, 0.975])
    print(f"{best} leads {name} by {rmse[name] - rmse[best]:.1f} MW (95% interval: {low:.1f} to {high:.1f}).")

figure, (left, right) = panels(2)
left.plot(demand[test_from:][:72], "k", label="demand")
for name in ("AR(48)", *networks):
    left.plot(forecasts[name][:72] * deviation + mean, ".", markersize=4, label=name)
    right.plot(np.sqrt(np.bincount(week, errors[name] ** 2) / np.bincount(week)), ".-", label=name)
left.set(xlabel="Hour of the test period", ylabel="MW")
right.set(xlabel="Week of the test period", ylabel="RMSE (MW)", ylim=(0, None))
figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=4)
save(figure, options.plots, "electricity")
