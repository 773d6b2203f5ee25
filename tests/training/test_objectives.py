"""`loss=`, `metric=`, `class_weight=`, bounds, calibration and the time limit."""

import numpy
import pandas
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torch import nn

import graphnn as gnn
from graphnn.data import GraphData
from graphnn.training.scores import AT_THRESHOLD, best_threshold


def unlinked(x, y, **fields):
    return GraphData(gnn.Graph([], len(x)), x, y, **fields)


def fit(model, data, **options):
    return gnn.fit(model, data, progress=False, weight_decay=0.0, **{"lr": 0.05} | options)


@pytest.mark.parametrize(
    ("loss", "centre"), [(None, torch.mean), ("mae", torch.median), (nn.L1Loss(), torch.median)]
)
def test_a_constant_model_finds_the_centre_of_its_loss(loss, centre):
    y = torch.empty(3000, 2).exponential_()
    y[::3, 1] = torch.nan
    data, model = unlinked(torch.zeros(3000, 1), y), nn.Linear(1, 2)
    fit(model, data, loss=loss, epochs=150)
    expected = torch.stack([centre(column[~column.isnan()]) for column in y.T])
    torch.testing.assert_close(gnn.predict(model, data)[0], expected, atol=0.1, rtol=0)


def rare_class(kind):
    x = torch.randn(6000, 1)
    chance = (2 * x[:, 0] - 3).sigmoid()
    y = torch.bernoulli(chance)
    if kind == "flag":
        return unlinked(x, y[:, None]), nn.Linear(1, 1), chance
    return unlinked(x, 1 - y.long(), class_names=["active", "idle"]), nn.Linear(1, 2), chance


@pytest.mark.parametrize("kind", ["flag", "classes"])
@pytest.mark.parametrize("weights", [None, "balanced", [1.0, 7.0]])
def test_probabilities_are_calibrated_whatever_the_weights(kind, weights, tmp_path):
    data, model, chance = rare_class(kind)
    report = fit(model, data, class_weight=weights, split=(0.5, 0.3, 0.2), epochs=150)
    predicted, test = gnn.predict(model, data)[:, 0], report.split[2]
    assert (predicted - chance).abs().mean() < 0.02
    is_yes = data.y.flatten() == (kind == "flag")
    (threshold,) = report.thresholds.values()
    said = predicted >= threshold
    assert report.test["f1"] == pytest.approx(metrics.f1_score(is_yes[test], said[test]))
    expected = metrics.average_precision_score(is_yes[test], predicted[test])
    assert report.test["pr_auc"] == pytest.approx(expected)
    gnn.save(model, tmp_path / "a")
    loaded = gnn.load(tmp_path / "a", into=nn.Linear(1, model.out_features))
    gnn.write_predictions(loaded, data, tmp_path / "a.csv")
    written = pandas.read_csv(tmp_path / "a.csv").filter(regex="^is_").iloc[:, 0]
    assert written.tolist() == said.int().tolist()


def test_balanced_weights_move_the_logits():
    data, model, _ = rare_class("flag")
    fit(model, data, class_weight="balanced", epochs=150)
    share = data.y.mean().item()
    assert float(model.bias.detach()) == pytest.approx(-3 + numpy.log((1 - share) / share), abs=0.3)


@given(seed=st.integers(0, 999), name=st.sampled_from(AT_THRESHOLD))
def test_no_threshold_is_better(seed, name):
    draw = numpy.random.default_rng(seed)
    truth, guess = numpy.append(draw.integers(2, size=12), [0, 1]), draw.integers(9, size=14) / 9
    score = {"f1": metrics.f1_score, "mcc": metrics.matthews_corrcoef}.get(
        name, metrics.balanced_accuracy_score
    )
    best = max(score(truth, guess >= cut) for cut in set(guess))
    assert score(truth, guess >= best_threshold(truth, guess, name)) == pytest.approx(best)


@pytest.mark.parametrize(
    ("metric", "sign", "answer"),
    [
        (metrics.log_loss, 1, lambda chances: chances),
        (metrics.f1_score, -1, lambda chances: chances > 0.5),
        (metrics.average_precision_score, -1, lambda chances: chances),
    ],
)
def test_a_metric_picks_the_epoch_whichever_way_it_points(metric, sign, answer):
    data, model, _ = rare_class("flag")
    report = fit(model, data, metric=metric, epochs=30, lr=1.0)
    val = report.split[1]
    kept = metric(data.y[val, 0], answer(model(data.x[val]).sigmoid().detach()[:, 0]))
    assert report.history.best_score[0] == pytest.approx(sign * kept, rel=1e-4)
    assert metric.__name__ in report.test and report.test["roc_auc"] > 0.85


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "mae"}, "cross_entropy"),
        ({"metric": "rmse"}, "pr_auc"),
        ({"class_weight": {"busy": 2}}, "'busy'"),
        ({"class_weight": [1, -1]}, "above 0"),
        ({"class_weight": "balanced", "loss": nn.CrossEntropyLoss()}, "built-in"),
        ({"time_limit": 0}, "seconds"),
    ],
)
def test_options_that_do_not_suit_the_labels(options, message):
    data, model, _ = rare_class("classes")
    with pytest.raises(ValueError, match=message):
        fit(model, data, **options)


def test_a_time_limit_ends_the_training():
    data, model, _ = rare_class("flag")
    report = fit(model, data, time_limit=1e-6, epochs=10**6, patience=10**6)
    assert len(report.history.val_loss) < 100


@pytest.mark.parametrize("change", [{"loss": "mae"}, {"metric": "mae"}, {"precision": "bf16"}])
def test_a_checkpoint_of_another_aim_is_refused(change, tmp_path):
    data, options = unlinked(torch.randn(50, 1), torch.randn(50, 1)), {"epochs": 1, "resume": True}
    fit(nn.Linear(1, 1), data, checkpoint=tmp_path / "a", **options)
    with pytest.raises(ValueError, match="another model, data or settings"):
        fit(nn.Linear(1, 1), data, checkpoint=tmp_path / "a", **options, **change)


def test_intervals_cover_and_follow_the_noise(tmp_path):
    x = torch.randn(8000, 2)
    y = 3 * x[:, :1] + 50 + (0.2 + x[:, 1:].abs()) * torch.randn(8000, 1)
    data, model = unlinked(x, y), nn.Linear(2, 1)
    test = fit(model, data, split=(0.4, 0.3, 0.3), epochs=100).split[2]
    gnn.save(model, tmp_path / "a")
    loaded = gnn.load(tmp_path / "a", into=nn.Linear(2, 1))
    for level in (0.5, 0.9):
        value, low, high = (each[test] for each in gnn.predict(loaded, data, interval=level))
        assert ((low <= y[test]) & (y[test] <= high)).float().mean() == pytest.approx(
            level, abs=0.03
        )
    errors = (value - y[test]).abs().flatten()[(high - low).flatten().argsort()].chunk(4)
    assert errors[-1].mean() > 1.3 * errors[0].mean()
    with pytest.raises(ValueError, match="needs 99999 validation labels"):
        gnn.predict(model, data, interval=0.99999)
