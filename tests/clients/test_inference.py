"""Tests that the outputs of Triton's client, and of ONNX Runtime on an exported model, match the /predict response."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tritonclient.http as triton
from service import ServiceError

ACTIVATIONS = ["relu", "sigmoid", "tanh", "leaky_relu", "prelu", "maxout", "selu", "mish", "gelu", "linear"]
EVERY_LAYER = [{"units": 7, "activation": activation} for activation in ACTIVATIONS]
FEATURES = ["size", "价格", "flag", "fixed", "colour", "city"]
MODELS = {
    "explicit": {"target": "kind", "hidden": EVERY_LAYER},
    "sigmoid": {"target": "kind", "hidden": [{"units": 5}], "output": "sigmoid", "scaling": "range"},
    "two": {"target": "yes", "hidden": [{"units": 5}]},
    "weighted": {"target": "kind", "members": 2, "class_weight": {"a": 5}},
    "positive": {"target": "yes", "task": "regression", "hidden": []},
    "multilabel": {"target": ["yes", "no"], "hidden": [{"units": 5}]},
    "targets": {"target": ["amount", "yes"], "task": "regression", "hidden": [{"units": 5}], "scaling": "robust"},
    "automatic": {"target": "kind", "members": 3},
    "regression": {"target": "amount", "members": 3},
    "numbers": {"target": "kind", "members": 2, "features": FEATURES[:4]},
    "categories": {"target": "amount", "members": 2, "features": FEATURES[4:]},
    "dated": {"target": "amount", "members": 2, "features": [*FEATURES, "when"]},
}


def generate_table(row_count, seed):
    random = np.random.default_rng(seed)

    def generate_row():
        size, price = (float(np.float32(value)) for value in (random.normal(), random.lognormal(5, 2)))
        cells = {"size": size, "价格": price, "flag": int(random.integers(2)), "fixed": 3 + seed}
        cells |= {"colour": str(random.choice(["red", "绿", "blue"])), "city": f"c{random.integers(20 + seed)}"}
        cells |= {"when": str(np.datetime64("1965-01-01T00:00:00") + random.integers(10**9))}
        missing = {name: None for name in ("size", "colour", "when") + ("city", "flag") * seed if random.random() < 0.1}
        targets = {"kind": "abc"[int(size > 0) + int(price > 200)], "yes": int(size > 1), "no": int(price > 99)}
        return cells | missing | targets | {"amount": 1e4 + 300 * size + price}

    return [generate_row() for _ in range(row_count)]


ROWS = generate_table(200, 1)


@pytest.fixture(name="model", scope="module", params=MODELS)
def train_model(request, service):
    name, settings = request.param, dict(MODELS[request.param])
    service.upload_dataset(name, json.dumps(generate_table(600, 0)))
    used = [*settings.pop("features", FEATURES), *np.atleast_1d(settings["target"])]
    service.wait_for_job(
        service.submit_job(name, {}, epochs=8, ignore=[key for key in ROWS[0] if key not in used], **settings)
    )
    if name in ("two", "multilabel"):
        service.request_json("PUT", f"/networks/{name}/aliases/production", {"version": 1, "threshold": 0.3})
    return name


def build_tensor(service, model, name, is_text):
    names = service.request_json("GET", f"/networks/{model}@1")["features"] if name == "input" else [name]
    cells = [[row[column] for column in names] for row in ROWS]
    return np.array([[cell or "" for cell in row] for row in cells], object) if is_text else np.array(cells, np.float32)


def assert_outputs_match(service, model, outputs, tolerance):
    predictions = service.predict_rows(model, ROWS)
    if "value" in outputs:
        expected = np.array([list(row.get("values", row).values()) for row in predictions])
        deviations = np.std([[row[name] for name in np.atleast_1d(MODELS[model]["target"])] for row in ROWS], axis=0)
        assert np.max(np.abs(outputs["value"] - expected) / deviations) < tolerance
        return
    expected = np.array([list(row["probabilities"].values()) for row in predictions])
    assert np.max(np.abs(outputs["probabilities"] - expected)) < tolerance
    if model == "multilabel":
        assert outputs["label"].tolist() == [[name in row["labels"] for name in ("yes", "no")] for row in predictions]
    else:
        labels = [label.decode() if isinstance(label, bytes) else label for label in outputs["label"]]
        assert labels == [row["label"] for row in predictions]


@pytest.mark.parametrize(("binary", "compression"), [(True, None), (False, None), (True, "gzip"), (False, "deflate")])
def test_triton_client_matches_predict(service, model, binary, compression):
    with triton.InferenceServerClient(f"127.0.0.1:{service.port}") as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(model, "1")
        assert not client.is_model_ready("absent")
        assert model in [entry["name"] for entry in client.get_model_repository_index()]
        metadata, inputs = client.get_model_metadata(model), []
        for tensor_spec in metadata["inputs"]:
            values = build_tensor(service, model, tensor_spec["name"], tensor_spec["datatype"] == "BYTES")
            inputs.append(triton.InferInput(tensor_spec["name"], values.shape, tensor_spec["datatype"]))
            inputs[-1].set_data_from_numpy(values, binary)
        names = [tensor_spec["name"] for tensor_spec in metadata["outputs"]]
        requested_outputs = None if binary else [triton.InferRequestedOutput(name, False) for name in names]
        result = client.infer(model, inputs, outputs=requested_outputs, request_compression_algorithm=compression)
    assert_outputs_match(service, model, {name: result.as_numpy(name) for name in names}, 1e-6)


def test_onnx_runtime_matches_predict(service, model):
    if model == "dated":
        with pytest.raises(ServiceError, match=r"422.*when.*date"):
            service.request_json("GET", f"/networks/{model}/onnx")
    _, export = service.send_request("GET", f"/networks/{model}/onnx?dates=seconds")
    onnx.checker.check_model(export, full_check=True)
    session, metadata = onnxruntime.InferenceSession(export), service.request_json("GET", f"/v2/models/{model}")
    assert [tensor_spec.name for tensor_spec in session.get_inputs()] == [
        tensor_spec["name"] for tensor_spec in metadata["inputs"]
    ]
    feed = {
        tensor_spec.name: build_tensor(service, model, tensor_spec.name, tensor_spec.type != "tensor(float)")
        for tensor_spec in session.get_inputs()
    }
    if "when" in feed:
        feed["when"] = (feed["when"].astype("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    names = [tensor_spec["name"] for tensor_spec in metadata["outputs"]]
    assert_outputs_match(service, model, dict(zip(names, session.run(names, feed))), 1e-4)
