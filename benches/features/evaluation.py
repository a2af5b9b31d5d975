"""Benchmarks of model evaluation, explanations and plots. Each peer has the model and rows preloaded in memory."""

import io

import torch
from captum.attr import IntegratedGradients
from matplotlib.figure import Figure
from service import Service
from sklearn import inspection, metrics

from .inputs import (
    ROWS,
    FeatureBenchmark,
    OperationPair,
    create_peer_network,
    generate_arrays,
    generate_numeric_table,
    run_job,
    set_up_model,
    set_up_table,
)
from .training import create_torch_network


def prepare_evaluation(service: Service, row_count: int) -> OperationPair:
    def run_peer() -> None:
        probabilities = network.predict_proba(inputs)
        metrics.log_loss(targets, probabilities)
        metrics.confusion_matrix(targets, probabilities.argmax(1))
        metrics.precision_recall_fscore_support(targets, probabilities.argmax(1))

    set_up_model(service, row_count)
    network, (inputs, targets) = create_peer_network(1).fit(*generate_arrays(2000)), generate_arrays(row_count)
    return lambda: service.request_json("POST", "/networks/t/evaluate", {"part": "all"}), run_peer


def prepare_importance(service: Service, row_count: int) -> OperationPair:
    set_up_model(service, row_count)
    network, data = (
        create_peer_network(1).fit(*generate_arrays(2000)),
        [array[:5000] for array in generate_arrays(row_count)],
    )
    return (
        lambda: service.request_json("GET", "/networks/t/importance?part=all"),
        lambda: inspection.permutation_importance(network, *data, scoring="neg_log_loss", n_repeats=3),
    )


def prepare_explanation(service: Service, row_count: int) -> OperationPair:
    set_up_model(service, 2000)
    request = {"inputs": generate_numeric_table(2000).iloc[:row_count, :-1].to_numpy().tolist(), "explain": True}
    explainer, inputs = (
        IntegratedGradients(create_torch_network().append(torch.nn.Softmax(1))),
        torch.from_numpy(generate_arrays(2000)[0]),
    )
    return lambda: service.request_json("POST", "/networks/t/predict", request), lambda: explainer.attribute(
        inputs[:row_count], target=0
    )


def prepare_loss_plot(service: Service, epoch_count: int) -> OperationPair:
    def run_peer() -> None:
        (figure := Figure()).subplots().plot(losses)
        figure.savefig(io.BytesIO(), format="svg")

    set_up_table(service, 30)
    job = run_job(service, epochs=epoch_count, hidden=[], batch_size="full")
    losses = [
        [event["data"]["train_loss"], event["data"]["validation_loss"]]
        for event in list(service.stream_events(job))[:-1]
    ]
    return lambda: service.fetch_bytes(f"/jobs/{job['id']}/plots/loss"), run_peer


def prepare_confusion_plot(service: Service, row_count: int) -> OperationPair:
    def run_peer() -> None:
        figure = Figure()
        metrics.ConfusionMatrixDisplay.from_estimator(network, *data, ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="svg")

    set_up_model(service, row_count)
    network, data = create_peer_network(1).fit(*generate_arrays(2000)), generate_arrays(row_count)
    return lambda: service.fetch_bytes("/networks/t/plots/confusion?part=all"), run_peer


FEATURES = [
    FeatureBenchmark("evaluate, rows", "scikit-learn", ROWS, prepare_evaluation),
    FeatureBenchmark("importance, rows", "scikit-learn", ROWS, prepare_importance),
    FeatureBenchmark("explain, rows", "Captum", (1, 100, 1000), prepare_explanation),
    FeatureBenchmark("loss plot, epochs", "Matplotlib", (100, 10_000, 100_000), prepare_loss_plot),
    FeatureBenchmark("confusion plot, rows", "Matplotlib", ROWS, prepare_confusion_plot),
]
