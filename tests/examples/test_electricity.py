from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

HOURS, NOISE = 1000, 20


def daily_wave():
    hours = np.arange(2 * HOURS) / 2
    return (
        5000 + 1000 * np.sin(2 * np.pi * hours / 24) + np.random.default_rng(0).normal(0, NOISE, len(hours))
    )


def written(path, demand, missing=None):
    """Half-hourly readings, with the clocks going back after the hundredth."""
    lines = ["time,demand"]
    for row, value in enumerate(demand):
        time = datetime(2012, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * row)
        if row != missing:
            lines.append(
                f"{time.astimezone(timezone(timedelta(hours=10 + (row < 100)))).isoformat()},{value}"
            )
    path.write_text("\n".join(lines))
    return path


def test_forecasts_beat_the_naive_one_but_not_the_noise(example, tmp_path):
    wave = daily_wave()
    found = example("electricity", written(tmp_path / "wave.csv", wave), epochs=15)
    np.testing.assert_allclose(found.demand, (wave[::2] + wave[1::2]) / 2)
    assert "GRU has 3,360 parameters" in found.printed
    assert "LSTM has 4,352 parameters" in found.printed
    assert found.parameters["AR(48)"] == 49

    floor = NOISE / np.sqrt(2)  # of an hour's mean; a lower error would mean that the answer leaked
    assert found.rmse["The last hour"] == pytest.approx(
        np.sqrt(np.mean(np.diff(found.demand)[-150:] ** 2)), 1e-4
    )
    assert 0.8 * floor < found.rmse["AR(48)"] < 1.3 * floor
    for name in ("GRU", "LSTM"):
        assert 0.8 * floor < found.rmse[name] < found.rmse["The last hour"] / 2


def test_the_test_hours_change_no_scale_and_no_weight(example, tmp_path):
    wave = daily_wave()
    first = example("electricity", written(tmp_path / "wave.csv", wave), epochs=2)
    wave[-300:] *= 3
    second = example("electricity", written(tmp_path / "wave.csv", wave), epochs=2)
    assert (first.mean, first.deviation) == (first.demand[:700].mean(), first.demand[:700].std())
    for name in first.forecasts:  # the first test hour is forecast from earlier hours alone
        assert first.forecasts[name][0] == second.forecasts[name][0]
        assert first.rmse[name] < second.rmse[name]


def test_a_gap_in_the_readings_is_refused(example, tmp_path):
    with pytest.raises(SystemExit, match="minutes apart"):
        example("electricity", written(tmp_path / "gap.csv", daily_wave(), missing=7))
