"""The Open Inference Protocol, through stock tritonclient."""

import contextlib
import json
import queue
import shutil
import socket
import subprocess
import sys
import uuid

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, descriptor_pool
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, shared_memory

from aftermath import Client
from aftermath._remote import wire
from servers import ROOT, ServerExitedError, running_server

BOXES = np.array([[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], np.float32)
SCORES = np.array([0.9, 0.8, 0.7], np.float32)
HALF = {"iou_threshold": 0.5}
NEEDED = {
    "nms": HALF,
    "detect": {"layout": "yolov8", "num_classes": 1},
    "keypoints": {"refinement": "dark"},
    "panoptic_merge": {"thing_ids": 1},
    "panoptic_deeplab": {"thing_ids": "0,1", "nms_kernel": 3},
    "panoptic_queries": {"thing_ids": 0},
    "roi_pool": {"pooled_height": 2, "pooled_width": 2},
    "roi_align": {"pooled_height": 2, "pooled_width": 2},
    "mask_targets": {"num_classes": 2, "mask_height": 2, "mask_width": 2},
    "rotated_ps_roi_align": {"grid_height": 1, "grid_width": 1},
}
SHAPES = {
    "nms": [(1, 3, 4), (1, 2, 3)],
    "detect": [(1, 5, 9)],
    "instance_masks": [(2, 4, 4), (1, 2)],
    "keypoints": [(1, 2, 4, 4), (1, 4)],
    "merge_boxes": [(2, 3, 4), (2, 3)],
    "panoptic_merge": [(1, 2, 2), (1, 2, 2)],
    "panoptic_deeplab": [(1, 3, 4, 4), (1, 4, 4), (1, 2, 4, 4)],
    "panoptic_queries": [(1, 2, 4, 4), (1, 2, 3), (1, 2)],
    "semantic_map": [(1, 2, 4, 4), (1, 2)],
    "roi_pool": [(1, 2, 4, 4), (1, 5)],
    "roi_align": [(1, 2, 4, 4), (1, 5)],
    "mask_targets": [(1, 1, 4), (1, 1, 4, 4), (1, 1), (1, 1)],
    "rotated_ps_roi_align": [(1, 2, 4, 4), (1, 1, 8)],
    "yolo11-coco": [(1, 84, 9)],
    "yolo11-pose": [(1, 56, 9)],
    "detr-coco": [(1, 9, 92), (1, 9, 4)],
    "vitpose": [(1, 17, 4, 3), (1, 4)],
    "rtmpose": [(1, 17, 6), (1, 4), (1, 17, 8)],
    "cityscapes": [(1, 19, 4, 4), (1, 4, 4), (1, 2, 4, 4)],
}


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def addresses(request):
    """A Unix socket, and a loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        tcp = f"127.0.0.1:{free.getsockname()[1]}"
    flags = ["--listen", tcp, "--presets", ROOT / "examples/presets.json", "--max-message-bytes", "8MiB"]
    try:
        with running_server(request.param, *flags) as unix:
            yield unix, tcp
    except ServerExitedError as error:
        if request.param == "cpu" or error.status < 0:
            raise
        pytest.skip(str(error).rpartition(" error ")[2])


@pytest.fixture
def oip(addresses):
    with triton.InferenceServerClient(addresses[0]) as client:
        yield client


@pytest.fixture
def stub(addresses):
    with grpc.insecure_channel(addresses[0]) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


@pytest.fixture
def region(oip):
    """4,096 bytes named "r", which start 64 bytes into their file."""
    key = f"/aftermath-test-{uuid.uuid4()}"
    handle = shared_memory.create_shared_memory_region("r", key, 64 + 4096)
    try:
        oip.register_system_shared_memory("r", key, 4096, offset=64)
        yield handle
    finally:
        oip.unregister_system_shared_memory()
        shared_memory.destroy_shared_memory_region(handle)


def inputs(**arrays):
    tensors = [triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)) for name, array in arrays.items()]
    return [tensor.set_data_from_numpy(array) for tensor, array in zip(tensors, arrays.values(), strict=True)]


def nms_inputs():
    return inputs(boxes=BOXES, scores=SCORES)


@contextlib.contextmanager
def refused(status, message):
    with pytest.raises(InferenceServerException) as caught:
        yield
    assert caught.value.status() == f"StatusCode.{status}"
    assert message in caught.value.message()


def test_every_name_number_and_type_is_tritons(tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path}/set"]
    subprocess.run([*protoc, "inference/inference.proto"], cwd=ROOT / "proto", check=True)
    (file,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    ours, theirs = (
        descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()),
        service_pb2.DESCRIPTOR.pool,
    )

    def form(field):
        kind, oneof = field.message_type or field.enum_type, field.containing_oneof
        return field.number, field.type, field.is_repeated, kind and kind.full_name, oneof and oneof.name

    def signature(method):
        return method.input_type.name, method.output_type.name, method.client_streaming, method.server_streaming

    messages = list(ours.message_types_by_name.values())
    for message in messages:
        messages += message.nested_types
        for field in message.fields:
            assert form(field) == form(theirs.FindFieldByName(field.full_name))
    for value in ours.enum_types_by_name["DataType"].values:
        assert value.number == theirs.FindEnumTypeByName("inference.DataType").values_by_name[value.name].number
    for method in ours.services_by_name["GRPCInferenceService"].methods:
        assert signature(method) == signature(theirs.FindMethodByName(method.full_name))


def test_health_and_the_list_of_models(oip):
    assert oip.is_server_live()
    assert oip.is_server_ready()
    assert oip.is_model_ready("nms", "1")
    assert not oip.is_model_ready("nms", "2")
    assert not oip.is_model_ready("resnet")
    assert "statistics" in oip.get_server_metadata().extensions
    assert {model.name for model in oip.get_model_repository_index().models} == SHAPES.keys()
    with refused("NOT_FOUND", "no operator or preset named 'resnet'"):
        oip.get_model_metadata("resnet")
    with refused("NOT_FOUND", "nms has no version '2'"):
        oip.infer("nms", nms_inputs(), model_version="2")


@pytest.mark.parametrize("model", SHAPES)
def test_a_request_made_from_the_metadata_gives_what_it_lists(oip, model):
    metadata, config = oip.get_model_metadata(model), oip.get_model_config(model).config
    arrays = {
        tensor.name: np.full(shape, tensor.name == "image_sizes", triton.triton_to_np_dtype(tensor.datatype))
        for tensor, shape in zip(metadata.inputs, SHAPES[model], strict=True)
    }
    reply = oip.infer(model, inputs(**arrays), parameters=NEEDED.get(model), request_id="é").get_response()

    def listed(tensors):
        return [(tensor.name, tensor.datatype, len(tensor.shape)) for tensor in tensors]

    assert (reply.model_name, reply.model_version, reply.id) == (model, "1", "é")
    assert listed(reply.outputs) == listed(metadata.outputs)
    assert [len(tensor.shape) for tensor in metadata.inputs] == [len(shape) for shape in SHAPES[model]]
    assert len(reply.raw_output_contents) == len(reply.outputs)
    assert listed([*metadata.inputs, *metadata.outputs]) == [
        (tensor.name, triton.model_config_pb2.DataType.Name(tensor.data_type)[5:], len(tensor.dims))
        for tensor in [*config.input, *config.output]
    ]


def test_a_preset_with_num_classes_lists_the_type_of_its_labels(tmp_path):
    path = tmp_path / "presets.json"
    path.write_text(json.dumps({f"p{classes}": {"semantic_map": {"num_classes": classes}} for classes in (255, 256)}))
    with running_server("cpu", "--presets", path) as address, triton.InferenceServerClient(address) as client:
        for classes, datatype in [(255, "UINT8"), (256, "INT32")]:
            arrays = inputs(logits=np.zeros((1, classes, 1, 1), np.float32), image_sizes=np.array([[2, 2]]))
            listed = client.get_model_metadata(f"p{classes}").outputs[0]
            assert (listed.name, listed.datatype) == ("labels", datatype)
            assert client.infer(f"p{classes}", arrays).get_output("labels").datatype == datatype


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_preset_with_overrides_answers_as_the_typed_api(oip, addresses, rng, dtype):
    head = rng.random((2, 84, 8400)) ** 50
    head[:, :4] = rng.uniform(20, 600, (2, 4, 8400))
    head, sizes = head.astype(dtype), np.array([[1080, 1920], [480, 640]])
    own = {"score_threshold": 0.99, "input_width": 608, "class_agnostic": True}
    result = oip.infer("yolo11-coco", inputs(image_sizes=sizes, head=head), parameters=own)
    with Client(addresses[0]) as client:
        expected = client.detect(head, layout="yolov8", num_classes=80, image_sizes=sizes, input_height=640, **own)
    assert result.as_numpy("counts").min() > 0
    for name in ("boxes", "scores", "classes", "indices"):
        assert np.array_equal(result.as_numpy(name), np.concatenate([getattr(image, name) for image in expected]))


@pytest.mark.parametrize(
    ("parameters", "kept"),
    [
        ({"iou_threshold": "0.5"}, [0, 2]),
        ({"iou_threshold": 1}, [0, 1, 2]),
        (HALF | {"max_detections": "1", "class_agnostic": "True"}, [0]),
        (HALF | {"max_detections": 1.0}, [0]),
        (HALF | {"class_thresholds": "[0.75]"}, [0]),
        (HALF | {"class_thresholds": 0.75}, [0]),
        (HALF | {"box_format": "cxcywh"}, [0, 2]),
        (HALF | {"score_threshold": "inf"}, []),
    ],
)
def test_parameters_come_typed_or_as_strings(oip, parameters, kept):
    result = oip.infer("nms", nms_inputs(), parameters=parameters, priority=1, timeout=10**6, sequence_id=7)
    assert result.as_numpy("indices").tolist() == kept


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "iou_threshold: this parameter is required"),
        (HALF | {"iou": 1}, "iou: the operator has no such parameter"),
        (HALF | {"output_encoding": "RUNS"}, "output_encoding: the operator has no such parameter"),
        ({"iou_threshold": "0,5"}, "iou_threshold: got '0,5'; expected a number"),
        ({"iou_threshold": True}, "iou_threshold: got 'true'; expected a number"),
        ({"iou_threshold": "nan"}, "iou_threshold: got NaN"),
        (HALF | {"top_k": 1.5}, "top_k: got '1.5'; expected an integer"),
        (HALF | {"top_k": 2**32 + 1}, "top_k: got 4294967297"),
        (HALF | {"class_thresholds": "0.5,"}, "class_thresholds: got ''; expected a list"),
        (HALF | {"box_format": "YXYX"}, "expected one of XYXY, XYWH"),
    ],
)
def test_wrong_parameters_are_named(oip, parameters, message):
    with refused("INVALID_ARGUMENT", message):
        oip.infer("nms", nms_inputs(), parameters=parameters)


@pytest.mark.parametrize(
    ("tensors", "outputs", "message"),
    [
        (inputs(boxes=BOXES), [], "scores: this input is required"),
        (inputs(boxes=BOXES, score=SCORES), [], "score: the operator has no such input"),
        (nms_inputs() * 2, [], "boxes: got this input twice"),
        (inputs(boxes=BOXES.astype(float), scores=SCORES), [], "boxes.datatype: got 'FP64'"),
        ([inputs(boxes=BOXES)[0].set_shape([4, 4])], [], "got 48 bytes; expected 64"),
        ([inputs(boxes=BOXES)[0].set_shape([-1, 4])], [], "expected no negative size"),
        (nms_inputs(), [triton.InferRequestedOutput("masks")], "masks: the operator has no such output"),
        (nms_inputs(), [triton.InferRequestedOutput("oriented_boxes")], "give no such output"),
        (nms_inputs(), [triton.InferRequestedOutput("scores", class_count=2)], "got the parameter classification"),
    ],
)
def test_wrong_tensors_are_named(oip, tensors, outputs, message):
    with refused("INVALID_ARGUMENT", message):
        oip.infer("nms", tensors, outputs=outputs, parameters=HALF)


def test_the_limit_on_messages_holds_both_ways(oip):
    with refused("RESOURCE_EXHAUSTED", "--max-message-bytes"):
        oip.infer("nms", inputs(boxes=np.zeros((1 << 19, 4), np.float32), scores=SCORES), parameters=HALF)
    tensors = inputs(features=np.zeros((1, 1, 1, 1), np.float32), rois=np.zeros((1, 5), np.float32))
    with refused("RESOURCE_EXHAUSTED", "the reply needs"):
        oip.infer("roi_pool", tensors, parameters={"pooled_height": 2048, "pooled_width": 2048})


def merge_request(datatype, field, **more):
    tensors = [("semantic", [1, 2]), ("instance", [5, 6])]
    return service_pb2.ModelInferRequest(
        model_name="panoptic_merge",
        parameters={"thing_ids": {"string_param": "1, 3"}},
        inputs=[{"name": name, "datatype": datatype, "shape": [1, 2], "contents": {field: x}} for name, x in tensors],
        **more,
    )


@pytest.mark.parametrize(
    ("datatype", "field"), [("INT32", "int_contents"), ("INT64", "int64_contents"), ("UINT8", "uint_contents")]
)
def test_elements_may_come_as_lists(stub, datatype, field):
    (panoptic,) = stub.ModelInfer(merge_request(datatype, field)).raw_output_contents
    assert np.frombuffer(panoptic, np.int32).tolist() == [1001, 2000]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (merge_request("INT32", "int64_contents"), "expected int_contents, for INT32"),
        (merge_request("INT32", "int_contents", raw_input_contents=[bytes(8)] * 2), "semantic: got contents"),
        (service_pb2.ModelInferRequest(model_name="nms", raw_input_contents=[b""]), "too many entries"),
    ],
)
def test_lists_and_raw_bytes_must_agree_with_the_inputs(stub, message, expected):
    with pytest.raises(grpc.RpcError, match=expected):
        stub.ModelInfer(message)


def test_a_stream_answers_each_request_by_id_and_outlives_failures(oip):
    replies = queue.Queue()
    oip.start_stream(lambda result, error: replies.put(error or result))
    for request_id, parameters in [("a", HALF), ("b", {}), ("c", {"iou_threshold": 1})]:
        oip.async_stream_infer(
            "nms", nms_inputs(), request_id=request_id, parameters=parameters, enable_empty_final_response=True
        )
    first, second, third = (replies.get(timeout=30) for _ in range(3))
    oip.stop_stream()
    assert (first.get_response().id, first.as_numpy("indices").tolist()) == ("a", [0, 2])
    assert first.get_response().parameters["triton_final_response"].bool_param
    assert "iou_threshold: this parameter is required" in second.message()
    assert (third.get_response().id, third.as_numpy("indices").tolist()) == ("c", [0, 1, 2])


@pytest.mark.parametrize("empty", ["", "[]", "[ ]", ",", None])
def test_an_empty_list_never_means_every_class(stub, empty):
    request = service_pb2.ModelInferRequest(model_name="yolo11-coco", raw_input_contents=[bytes(84 * 4)])
    request.inputs.add(name="head", datatype="FP32", shape=[1, 84, 1])
    request.parameters["keep_classes"].CopyFrom(service_pb2.InferParameter(string_param=empty))
    with pytest.raises(grpc.RpcError, match=r"keep_classes: got .* expected a list of one or more"):
        stub.ModelInfer(request)
    (reply,) = stub.ModelStreamInfer(iter([request]))
    assert "expected a list of one or more" in reply.error_message


def test_a_failure_on_a_stream_carries_its_id(stub):
    (reply,) = stub.ModelStreamInfer(iter([service_pb2.ModelInferRequest(model_name="resnet", id="x")]))
    assert (reply.infer_response.id, "resnet" in reply.error_message) == ("x", True)


def test_a_message_refused_unread_ends_the_stream(stub):
    with pytest.raises(grpc.RpcError, match="--max-message-bytes"):
        list(stub.ModelStreamInfer(iter([service_pb2.ModelInferRequest(raw_input_contents=[bytes(9 << 20)])])))


def test_statistics_count_each_models_requests(oip):
    (before,) = oip.get_inference_statistics("nms").model_stats
    oip.infer("nms", nms_inputs(), parameters=HALF)
    with refused("INVALID_ARGUMENT", "iou_threshold"):
        oip.infer("nms", nms_inputs())
    (after,) = oip.get_inference_statistics("nms", "1").model_stats
    assert after.inference_count == before.inference_count + 1
    for part in ("success", "fail", "queue", "compute_input", "compute_infer", "compute_output"):
        earlier, later = getattr(before.inference_stats, part), getattr(after.inference_stats, part)
        assert later.count == earlier.count + 1
        assert 0 <= later.ns - earlier.ns < 60e9
    assert {model.name for model in oip.get_inference_statistics().model_stats} == SHAPES.keys()


def shared_boxes(size=BOXES.nbytes, offset=16):
    return triton.InferInput("boxes", BOXES.shape, "FP32").set_shared_memory("r", size, offset)


def shared_output(name, size, offset):
    output = triton.InferRequestedOutput(name)
    output.set_shared_memory("r", size, offset)
    return output


def test_tensors_in_a_region_mix_with_those_in_the_messages(oip, region):
    shared_memory.set_shared_memory_region(region, [BOXES], offset=64 + 16)
    outputs = [shared_output("indices", 100, 1024), triton.InferRequestedOutput("scores")]
    result = oip.infer("nms", [shared_boxes(), *inputs(scores=SCORES)], outputs=outputs, parameters=HALF)
    assert list(result.get_response().raw_output_contents) == [b"", SCORES[[0, 2]].tobytes()]
    assert result.get_output("indices").shape == [2]
    assert shared_memory.get_contents_as_numpy(region, np.int32, [2], offset=64 + 1024).tolist() == [0, 2]


@pytest.mark.usefixtures("region")
def test_regions_are_listed_until_unregistered(oip):
    status = oip.get_system_shared_memory_status("r").regions["r"]
    assert (status.offset, status.byte_size) == (64, 4096)
    oip.unregister_cuda_shared_memory()
    assert list(oip.get_system_shared_memory_status().regions) == ["r"]
    assert not oip.get_cuda_shared_memory_status().regions
    oip.unregister_system_shared_memory()
    with refused("NOT_FOUND", "no region"):
        oip.get_system_shared_memory_status("r")
    with refused("INVALID_ARGUMENT", "boxes"):
        oip.infer("nms", [shared_boxes(), *inputs(scores=SCORES)], parameters=HALF)


@pytest.mark.parametrize(
    ("boxes", "outputs", "message"),
    [
        (shared_boxes(size=47), [], "boxes"),
        (shared_boxes(size=0), [], "boxes"),
        (shared_boxes(offset=4096 - 44), [], "boxes"),
        (shared_boxes(offset=2**63 - 1), [], "boxes"),
        (shared_boxes(offset=-16), [], "boxes.shared_memory_offset: got '-16'"),
        (shared_boxes(), [shared_output("indices", 4, 1024)], "indices"),
        (shared_boxes(), [shared_output("indices", 0, 1024)], "indices"),
        (shared_boxes(), [shared_output("indices", 100, 4090)], "indices"),
    ],
)
@pytest.mark.usefixtures("region")
def test_a_tensor_must_fit_its_place_and_the_place_its_region(oip, boxes, outputs, message):
    with refused("INVALID_ARGUMENT", message):
        oip.infer("nms", [boxes, *inputs(scores=SCORES)], outputs=outputs, parameters=HALF)


@pytest.mark.usefixtures("region")
def test_only_a_unix_socket_reaches_regions(addresses):
    with triton.InferenceServerClient(addresses[1]) as remote:
        assert remote.infer("nms", nms_inputs(), parameters=HALF).as_numpy("counts") == [2]
        for call in (
            lambda: remote.register_system_shared_memory("other", "/other", 8),
            lambda: remote.register_cuda_shared_memory("other", b"AAAA", 0, 8),
            remote.get_system_shared_memory_status,
            remote.unregister_system_shared_memory,
            lambda: remote.infer("nms", [shared_boxes(), *inputs(scores=SCORES)], parameters=HALF),
        ):
            with refused("PERMISSION_DENIED", "Unix socket"):
                call()


def test_unregistering_everything_spares_the_typed_apis_regions(oip, addresses):
    name = f"aftermath-test-{uuid.uuid4()}"
    handle = shared_memory.create_shared_memory_region("r", f"/{name}", 4096)
    try:
        with grpc.insecure_channel(addresses[0]) as channel:
            request = wire.METHODS["register_region"].request
            register = channel.unary_stream("/aftermath.v1.PostProcess/RegisterRegion", request.SerializeToString)
            lease = register(request(name=name, file=name))
            next(lease)
            oip.unregister_system_shared_memory()
            assert not oip.get_system_shared_memory_status().regions
            boxes = triton.InferInput("boxes", BOXES.shape, "FP32").set_shared_memory(name, BOXES.nbytes)
            assert oip.infer("nms", [boxes, *inputs(scores=SCORES)], parameters=HALF).as_numpy("counts") == [3]
    finally:
        shared_memory.destroy_shared_memory_region(handle)


def require_gpu(address):
    with Client(address) as client:
        if client.info().device == "cpu":
            pytest.skip("CUDA regions need a GPU")


def test_tensors_may_lie_in_a_cuda_region(oip, addresses):
    require_gpu(addresses[0])
    pytest.importorskip("cuda.bindings")
    cuda = pytest.importorskip("tritonclient.utils.cuda_shared_memory")
    handle = cuda.create_shared_memory_region("r", 4096, 0)
    try:
        cuda.set_shared_memory_region(handle, [np.zeros(4, np.float32), BOXES])
        oip.register_cuda_shared_memory("r", cuda.get_raw_handle(handle), 0, 4096)
        assert oip.get_cuda_shared_memory_status().regions["r"].byte_size == 4096
        outputs = [shared_output("indices", 16, 0)]
        result = oip.infer("nms", [shared_boxes(), *inputs(scores=SCORES)], outputs=outputs, parameters=HALF)
        assert cuda.get_contents_as_numpy(handle, np.int32, result.get_output("indices").shape).tolist() == [0, 2]
    finally:
        oip.unregister_cuda_shared_memory()
        cuda.destroy_shared_memory_region(handle)


@pytest.mark.parametrize("flags", [[], ["--streaming"], ["--shared-memory=system"], ["--shared-memory=cuda"]], ids=str)
def test_perf_analyzer_works_unchanged(oip, addresses, flags):
    if "--shared-memory=cuda" in flags:
        require_gpu(addresses[0])
    if not shutil.which("perf_analyzer"):
        pytest.skip("perf_analyzer is not on the PATH")
    model = ["-m", "yolo11-coco", "--shape", "head:1,84,100", "--input-data", "zero"]
    command = ["perf_analyzer", "-i", "grpc", "-u", addresses[0], *model, "--request-count", "50", *flags]
    before = oip.get_inference_statistics("yolo11-coco").model_stats[0].inference_count
    report = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert "Request count: 50" in report
    assert "compute infer" in report
    assert oip.get_inference_statistics("yolo11-coco").model_stats[0].inference_count == before + 50
