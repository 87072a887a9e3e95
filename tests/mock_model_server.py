"""Serves one SavedModel on loopback as TF Serving does: through a Session, without keras_sod.

It replays the warm-up requests, then prints their count and its gRPC and REST ports.
"""

import base64
import http.server
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

directory = sys.argv[1]
warmup_records = list(
    tf.data.TFRecordDataset(f"{directory}/assets.extra/tf_serving_warmup_requests")
)
session = tf.compat.v1.Session(graph=tf.Graph())
with session.graph.as_default():
    signatures = tf.compat.v1.saved_model.loader.load(session, ["serve"], directory).signature_def


def handle_request(request):
    signature = signatures[request.model_spec.signature_name or "serving_default"]
    feeds = {signature.inputs[k].name: tf.make_ndarray(x) for k, x in request.inputs.items()}
    results = session.run({k: x.name for k, x in signature.outputs.items()}, feeds)
    return predict_pb2.PredictResponse(
        outputs={k: tf.make_tensor_proto(x) for k, x in results.items()}
    )


class GrpcServicer(prediction_service_pb2_grpc.PredictionServiceServicer):
    def Predict(self, request, context):
        try:
            return handle_request(request)
        except tf.errors.InvalidArgumentError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message[-1000:])


class RestHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/models/sod:predict"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        [name] = signatures[body["signature_name"]].inputs
        files = [base64.b64decode(instance["b64"]) for instance in body["instances"]]
        request = predict_pb2.PredictRequest(
            model_spec={"signature_name": body["signature_name"]},
            inputs={name: tf.make_tensor_proto(files)},
        )
        [(name, output)] = handle_request(request).outputs.items()
        assert name.endswith("_bytes")  # or the server would not encode it
        predictions = [{"b64": base64.b64encode(x).decode()} for x in output.string_val]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"predictions": predictions}).encode())


for record in warmup_records:
    handle_request(prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request)
assert "keras_sod" not in sys.modules
grpc_server = grpc.server(ThreadPoolExecutor(2))
prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(GrpcServicer(), grpc_server)
grpc_port = grpc_server.add_insecure_port("127.0.0.1:0")
grpc_server.start()
rest_server = http.server.HTTPServer(("127.0.0.1", 0), RestHandler)
print(len(warmup_records), grpc_port, rest_server.server_port, flush=True)
rest_server.serve_forever()
