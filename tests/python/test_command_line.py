"""The aftermath command against a real server, with files that NumPy writes and reads."""

import json
import os
import pickle
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from servers import BIN, ROOT, running_server

DEMO = ROOT / "client/demo"
BOXES = np.array([[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 40]], np.float32)
SCORES = np.array([0.5, 0.75, 0.25], np.float32)
KEPT = {
    "counts": [2],
    "boxes": [[1, 1, 10, 10], [20, 20, 30, 40]],
    "scores": [0.75, 0.25],
    "classes": [0, 0],
    "indices": [1, 2],
}
NMS = ["nms", "--iou-threshold", "0.5"]
# With no things and this divisor, the merge returns its semantic map.
IDENTITY = ["panoptic_merge", "--thing-ids", "65535", "--label-divisor", "1"]
INTEGERS = ["i1", "u1", "<i2", ">i2", "<u2", ">u2", "<i4", ">i4", "<u4", ">u4", "<i8", ">i8", "<u8", ">u8"]
FLOATS = ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"]


class Command:
    def __init__(self, address):
        self.environment = {**os.environ, "AFTERMATH_SERVER": address}

    def run(self, *arguments, launcher=(), **options):
        command = [*launcher, BIN / "aftermath", *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=False, timeout=60, **options
        )

    def __call__(self, *arguments):
        result = self.run(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def refusal(self, *arguments, status=1):
        result = self.run(*arguments)
        assert (result.returncode, result.stdout) == (status, "")
        return result.stderr


@pytest.fixture(scope="module")
def aftermath():
    with running_server("cpu", "--presets", ROOT / "examples/presets.json") as address:
        yield Command(address)


@pytest.fixture(autouse=True)
def _in_a_folder_with_boxes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("boxes.npy", BOXES)
    np.save("scores.npy", SCORES)


def save_head(box, label=2):
    """A YOLOv8 head for 640x640 and 80 classes, with one detection."""
    x1, y1, x2, y2 = box
    head = np.zeros((1, 84, 8400), np.float32)
    head[0, :4, 0] = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
    head[0, 4 + label, 0] = 0.75
    np.save("head.npy", head)


def exif_with(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


class TestReading:
    @pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
    @pytest.mark.parametrize("order", "CF")
    def test_any_number_type_serves_either_kind_of_input(self, aftermath, rng, dtype, order):
        np.save("boxes.npy", BOXES.astype(dtype, order=order))
        assert aftermath.json(*NMS, "boxes.npy", "scores.npy") == KEPT
        labels = rng.integers(0, 128, (2, 3, 5))
        np.save("map.npy", labels.astype(dtype, order=order))
        assert aftermath.json(*IDENTITY, "map.npy", "map.npy") == {"panoptic": labels.tolist()}

    def test_bool(self, aftermath):
        np.save("map.npy", np.eye(2, dtype=bool))
        assert aftermath.json(*IDENTITY, "map.npy", "map.npy") == {"panoptic": [[1, 0], [0, 1]]}

    def test_float64_rounds_as_numpy_does(self, aftermath, rng):
        scores = np.sort(rng.normal(size=50) * 10.0 ** rng.integers(-30, 30, 50))[::-1]
        np.savez("in.npz", boxes=np.zeros((50, 4)), scores=scores)
        assert np.array_equal(np.float32(aftermath.json(*NMS, "in.npz")["scores"]), np.float32(scores))

    def test_float64_boxes_keep_their_answer_or_are_refused(self, aftermath, rng):
        boxes, flags = np.array([[0, 0.3, 0.6, 0.9], [0, 0.7, 0.6, 1.3]]), ["--scores=[0.9,0.8]", "--iou-threshold=0.3"]
        assert aftermath.json("nms", "--boxes", json.dumps(boxes.tolist()), *flags)["indices"] == [0, 1]
        on_a_map, in_degrees = boxes + [500_000, 5_400_000] * 2, boxes * 1e-5 + [8.5, 47.3] * 2
        as_sizes = np.hstack([on_a_map[:, :2], boxes[:, 2:] - boxes[:, :2]])
        for far in (on_a_map, in_degrees, as_sizes):
            np.save("far.npy", far)
            for source in ("far.npy", json.dumps(far.tolist())):
                assert "FP32 precision" in aftermath.refusal("nms", "--boxes", source, *flags)
        corners = rng.uniform(0, 30_000, (100, 2))
        sides = np.vstack([np.full((3, 2), 1e-4), rng.uniform(4, 50, (97, 2))])
        np.savez("ordinary.npz", boxes=np.hstack([corners, corners + sides]), scores=rng.random(100))
        assert aftermath.json(*NMS, "ordinary.npz")["counts"] == [100]

    @pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
    def test_header_versions(self, aftermath, version):
        with Path("boxes.npy").open("wb") as file:
            np.lib.format.write_array(file, BOXES, version)
        assert aftermath.json(*NMS, "boxes.npy", "scores.npy") == KEPT

    @pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
    @pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 0])
    def test_an_archive_gives_inputs_and_parameters(self, aftermath, monkeypatch, save, zip64_limit):
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
        boxes = np.hstack([BOXES[:, :2], BOXES[:, 2:] - BOXES[:, :2]])
        parameters = {"iou_threshold": 0.5, "box_format": "xywh", "class_agnostic": True, "class_thresholds": [0.1]}
        save("in.npz", scores=SCORES, boxes=boxes, top_k=3, **parameters)
        assert aftermath.json("nms", "in.npz") == KEPT
        assert aftermath.json("nms", "in.npz", "--top_k=1")["indices"] == [1]

    def test_arrays_are_picked_by_order_or_name(self, aftermath):
        np.savez("unnamed.npz", BOXES, SCORES)
        np.savez("named.npz", b=BOXES, scores=SCORES)
        assert aftermath.json(*NMS, "unnamed.npz") == KEPT
        assert aftermath.json(*NMS, "--boxes", "named.npz:b", "--scores", "named.npz") == KEPT
        assert aftermath.json(*NMS, "scores.npy", "--boxes", json.dumps(BOXES.tolist())) == KEPT
        assert "it holds b, scores" in aftermath.refusal(*NMS, "--boxes", "named.npz")
        assert "an earlier file has scores" in aftermath.refusal(*NMS, "named.npz", "named.npz")

    def test_a_new_input_does_not_move_the_unnamed_ones(self, aftermath):
        options = re.findall(r"^ +(--[a-z-]+) ARRAY", aftermath("detect", "--help"), re.MULTILINE)
        assert options[:6] == [
            "--head",
            "--boxes",
            "--image-sizes",
            "--anchor-indices",
            "--prototypes",
            "--image-rects",
        ]

    def test_an_array_that_goes_unused_is_pointed_out(self, aftermath):
        np.savez("in.npz", boxes=BOXES, scores=SCORES, label=np.array([None]))
        result = aftermath.run(*NMS, "in.npz", "--json")
        assert json.loads(result.stdout) == KEPT
        assert "no field for in.npz:label" in result.stderr

    @pytest.mark.parametrize("things", ["1,2,3", "1..3", "[1, 2, 3]", "1 2..3", "things.npy"])
    def test_lists(self, aftermath, things):
        np.save("things.npy", np.uint8([1, 2, 3]))
        maps = ["--semantic", "[[0,1,2,3,4]]", "--instance", "[[0,1,2,3,4]]"]
        result = aftermath.json("panoptic_merge", *maps, "--thing-ids", things)
        assert result == {"panoptic": [[0, 1001, 2001, 3001, 4000]]}

    def test_deeplab_takes_logits_or_labels(self, aftermath, rng):
        logits = rng.standard_normal((1, 3, 4, 5))
        np.savez("rest.npz", centers=np.zeros((1, 4, 5)), offsets=np.zeros((1, 2, 4, 5)), nms_kernel=3, thing_ids=[7])
        for semantic in (logits, logits.argmax(1)):
            np.save("semantic.npy", semantic)
            for source in ("semantic.npy", json.dumps(semantic.tolist())):
                result = aftermath.json("panoptic_deeplab", "rest.npz", "--semantic", source)
                assert result["panoptic"] == (1000 * logits.argmax(1)).tolist()

    @pytest.mark.parametrize("dtype", ["?", "i1", "<i8", "<f8"])
    def test_masks_of_any_type(self, aftermath, dtype):
        masks = np.array([[[[1, 0], [1, 0]]]], dtype)
        np.savez("rest.npz", rois=[[[0, 0, 2, 2]]], matches=[[0]], classes=[[0]], mask_height=2, mask_width=2)
        np.save("masks.npy", masks)
        flags = ["--num-classes", 1, "--sampling-ratio", 1, "--aligned", "--compact"]
        for source in ("masks.npy", "[[[[1,0],[1,0]]]]"):
            assert aftermath.json("mask_targets", "rest.npz", "--masks", source, *flags)["targets"] == masks.tolist()

    def test_no_boxes(self, aftermath):
        np.savez("in.npz", boxes=np.zeros((0, 4)), scores=np.zeros(0))
        assert aftermath(*NMS, "in.npz", "-o", "out.npz", "--draw", "out.png") == "Nothing was found.\n"
        assert np.load("out.npz")["boxes"].shape == (0, 4)

    def test_real_maps_give_what_the_python_client_gets(self, aftermath, cpu_client, real):
        path = real / "panoptic_coco_439180.npz"
        aftermath("panoptic_merge", path, "-o", "out.npy")
        expected = [image.map for image in cpu_client.panoptic_merge(**np.load(path))]
        assert np.array_equal(np.load("out.npy"), expected)


class TestRefusing:
    @pytest.mark.parametrize(
        ("array", "cause"),
        [
            (np.array([[1], [2, 3]], object), "pickled Python objects"),
            (np.zeros(2, complex), "complex numbers"),
            (np.zeros(2, [("x", "f4")]), "records"),
            (np.zeros(2, "V2"), "bfloat16"),
            (np.zeros(2, "M8[s]"), "dates"),
            (np.zeros(2, np.longdouble), "long doubles"),
            (np.array(["a"]), "text"),
            (np.array([[0, 0], [0, 1e300]]), "element [1,1] is 1e+300, beyond the range of FP32"),
            (np.uint64([2**64 - 1]), "element [0] is 18446744073709551615, which FP32 cannot hold exactly"),
            (np.array([2**24 + 1]), "element [0] is 16777217, which FP32 cannot hold exactly"),
        ],
    )
    def test_unfit_floats(self, aftermath, array, cause):
        np.savez("bad.npz", boxes=array)
        message = aftermath.refusal(*NMS, "bad.npz", "scores.npy")
        assert message.startswith("aftermath: bad.npz:boxes: ")
        assert cause in message

    @pytest.mark.parametrize(
        ("array", "cause"),
        [
            (np.array([0, 1.5, 0]), "element [1] is 1.5, and this input takes whole numbers"),
            (np.array([0, 0, np.nan]), "element [2] is nan"),
            (np.float16([0, np.nan, 0]), "element [1] is nan, and this input takes whole numbers"),
            (np.array([2.0**63, 0, 0]), "element [0] is 9.223372036854776e+18, beyond the range of INT64"),
            (np.uint64([2**63, 0, 0]), "element [0] is 9223372036854775808, beyond the range of INT64"),
        ],
    )
    def test_unfit_integers(self, aftermath, array, cause):
        np.save("labels.npy", array)
        assert cause in aftermath.refusal(*NMS, "boxes.npy", "scores.npy", "labels.npy")

    @pytest.mark.parametrize("name", ["boxes.npy", "boxes.npz"])
    def test_a_file_cut_short_anywhere(self, aftermath, name):
        np.savez_compressed("boxes.npz", boxes=BOXES)
        whole = Path(name).read_bytes()
        for length in [*range(1, len(whole), 7), len(whole) - 1]:
            Path(name).write_bytes(whole[:length])
            assert f"{name}: is truncated" in aftermath.refusal(*NMS, name, "scores.npy")

    def test_a_flipped_bit_in_an_archive(self, aftermath):
        np.savez("in.npz", boxes=BOXES)
        damaged = bytearray(Path("in.npz").read_bytes())
        damaged[damaged.index(BOXES.tobytes())] ^= 1
        Path("in.npz").write_bytes(damaged)
        assert "in.npz:boxes: is damaged (CRC error)" in aftermath.refusal(*NMS, "in.npz", "scores.npy")

    def test_files_of_other_kinds(self, aftermath):
        header = Path("boxes.npy").read_bytes()
        for contents, cause in [
            (b"", "is empty"),
            (b"0,0,10,10\n", "is not a file that numpy.save"),
            (pickle.dumps(BOXES), "is a pickle"),
            (header * 2, "goes on after its array"),
            (header.replace(b"(3, 4), }" + b" " * 20, b"(4294967296, 4294967296), }  "), "2 GiB"),
        ]:
            Path("bad.npy").write_bytes(contents)
            assert cause in aftermath.refusal(*NMS, "bad.npy", "scores.npy")
        assert "absent.npy: No such file" in aftermath.refusal(*NMS, "absent.npy")

    @pytest.mark.parametrize(
        ("option", "cause"),
        [
            ("--eta=0,5", '--eta: got "0,5"; expected a number'),
            ("--top-k=1.5", "top_k: got 1.5; expected a whole number"),
            ("--class-thresholds=0...3", "expected a range such as 11..18"),
            ("--top-k=0", "top_k"),
            ("--box-format=yxyx", "expected one of XYXY"),
            ("--labels=[[0],[1,2]]", "--labels: expected 1 elements in [1,2]"),
            ("--output=out.npy", "write FILE.npz, or NAME=FILE.npy"),
            ("--output=absent/out.npz", "absent/out.npz: "),
            ("--draw=absent/out.png", "absent/out.png: No such file"),
        ],
    )
    def test_wrong_options(self, aftermath, option, cause):
        assert cause in aftermath.refusal(*NMS, "boxes.npy", "scores.npy", option)

    @pytest.mark.parametrize("empty", ["", "[]", "none.npy"])
    def test_an_empty_list_is_not_taken_for_every_class(self, aftermath, empty):
        save_head([0, 0, 10, 10])
        np.save("none.npy", np.zeros(0, int))
        message = aftermath.refusal("detect", "head.npy", "--preset=yolo11-coco", "--keep-classes", empty)
        assert "keep_classes: got an empty list" in message

    @pytest.mark.parametrize("dtype", ["int8", "uint8"])
    def test_a_quantised_head(self, aftermath, dtype):
        np.savez("in.npz", head=np.ones((1, 100, 92), dtype), boxes=np.full((1, 100, 4), 0.5))
        assert f"head_scale: this parameter is required, since head is {dtype.upper()}" in aftermath.refusal(
            "detect", "in.npz", "--preset=detr-coco"
        )

    def test_an_unknown_option(self, aftermath):
        assert "--iou" in aftermath.refusal("nms", "--iou=0.5", status=2)

    def test_no_server(self, aftermath, socket_address):
        for arguments in (["health", "--server", socket_address], ["--server", socket_address, "roi-pool"]):
            assert f"Start one with: aftermath-server --listen {socket_address}" in aftermath.refusal(*arguments)


class TestWriting:
    def test_numpy_reads_the_outputs(self, aftermath):
        aftermath(*NMS, "-o", "out.npz", "-o", "indices=kept.npy", "boxes.npy", "scores.npy")
        saved = np.load("out.npz")
        assert {name: array.tolist() for name, array in saved.items()} == KEPT
        assert (saved["boxes"].dtype, saved["classes"].dtype) == (np.float32, np.int32)
        np.save("expected.npy", np.int32(KEPT["indices"]))
        assert Path("kept.npy").read_bytes() == Path("expected.npy").read_bytes()

    @pytest.mark.parametrize("option", ["--output=old.npz", "--output=boxes=old.npy", "--draw=old.png"])
    def test_an_old_file_survives_a_full_disk(self, aftermath, option):
        old = Path(option.rpartition("=")[2])
        old.write_bytes(b"precious" * 100)
        before = set(Path().iterdir())
        result = aftermath.run(
            *NMS,
            *["boxes.npy", "scores.npy", option],
            # With preexec_fn, grpcio would restart its threads in the forked child, and abort when their files close.
            launcher=["prlimit", "--fsize=64"],
            restore_signals=False,  # Python ignores SIGXFSZ, so the write fails as on a full disk.
        )
        assert result.returncode == 1
        assert f"{old}: " in result.stderr
        assert "File too large" in result.stderr
        assert old.read_bytes() == b"precious" * 100
        assert set(Path().iterdir()) == before

    @pytest.mark.parametrize("option", ["--output=link.npz", "--output=boxes=link.npy", "--draw=link.png"])
    def test_a_replaced_file_keeps_its_links_and_permissions(self, aftermath, option):
        link, target = Path(option.rpartition("=")[2]), Path("target")
        target.touch(0o600)
        link.symlink_to(target)
        aftermath(*NMS, "boxes.npy", "scores.npy", option)
        assert link.is_symlink()
        assert target.stat().st_size > 0
        assert target.stat().st_mode & 0o777 == 0o600

    def test_a_pipe_is_written_and_not_replaced(self, aftermath):
        os.mkfifo("pipe.npy")
        with os.fdopen(os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
            aftermath(*NMS, "boxes.npy", "scores.npy", "--output=indices=pipe.npy")
            assert pipe.read().endswith(np.int32(KEPT["indices"]).tobytes())

    def test_table(self, aftermath):
        Path("names.txt").write_text("\ufeffcat\r\ntraffic light \r\n\r\n", encoding="utf-8")
        assert aftermath(*NMS, "boxes.npy", "scores.npy", "--labels=[1,1,7]", "--names=names.txt").splitlines() == [
            "image      x1      y1      x2      y2   score  class  name           index",
            "    0   1.000   1.000  10.000  10.000  0.7500      1  traffic light      1",
            "    0  20.000  20.000  30.000  40.000  0.2500      7  7                  2",
        ]

    @pytest.mark.parametrize("dtype", ["f2", "f4"])
    def test_a_large_output_is_summarised_without_its_nans(self, aftermath, dtype):
        np.save("features.npy", np.array([-0.5, np.nan, -6, 2.5, -np.nan, 0], dtype).reshape(1, 6, 1, 1))
        flags = ["--rois", "[[0,0,0,1,1]]", "--pooled-height", 1, "--pooled-width", 1]
        assert aftermath("roi_align", "features.npy", *flags).endswith("[1,6,1,1], from -6 to 2.5\n")

    def test_json_stays_valid_with_an_infinite_score(self, aftermath):
        np.save("scores.npy", np.float32([0, np.inf, 0.1]))
        assert aftermath.json(*NMS, "boxes.npy", "scores.npy")["scores"] == ["Infinity", 0.1]

    def test_every_operator_of_the_server_has_help(self, aftermath):
        assert aftermath("health") == "SERVING\n"
        info = aftermath.json("info")
        assert info["device"] == "cpu"
        assert f"{info['limits']['max-message-bytes']}" in aftermath("info")
        for operator in info["operators"]:
            assert "Outputs:" in aftermath(operator, "--help")


class TestNames:
    @pytest.mark.parametrize(
        ("name", "text"),
        [
            (
                "data.yaml",
                "path: .\ntrain: images/train\nval: images/val\nnames:\n  0: person\n  2: car # Or van.\n  1: bike",
            ),
            ("data.yaml", "train: images/train\r\nval: images/val\r\nnc: 3\r\nnames: ['person', 'bike', 'car']\r\n"),
            ("names.yml", "---\n- person\n- bike\n- car\n"),
            ("names.json", '\ufeff[\n\t"person",\n\t"bike",\n\t"c\\u0061r"\n]'),
            ("names.json", '{"0":"person","2":"car"}'),
            ("config.json", '{"architectures": ["Detr"], "id2label": {"0": "N/A", "1": "person", "2": "car"}}'),
            ("printed.txt", "{0: 'person', 1: 'bike', 2: 'car'}"),
            ("names.txt", "[background]\nsign: stop\ncar"),
            ("letters.txt", ",\n#\ncar"),
            ("labels.txt", "0  person\n2  car\n3  bus"),
        ],
    )
    def test_class_2_is_a_car(self, aftermath, name, text):
        Path(name).write_text(text, encoding="utf-8")
        table = aftermath(*NMS, "boxes.npy", "scores.npy", "--labels=[2,2,2]", "--names", name)
        assert table.splitlines()[1].split()[-2] == "car"

    @pytest.mark.parametrize(
        ("name", "text", "cause"),
        [
            ("data.yaml", "train: images/train\nval: images/val\n", 'is YAML or JSON with the key "train"'),
            ("names.json", '["person", "bike",', "is not valid YAML or JSON"),
            ("names.json", '// Exported\n["person", "bike"]', "is not valid YAML or JSON"),
            ("names.json", '[{"id": 1, "name": "person"}]', "class 0 has no plain name"),
            ("names.json", '["person", "two\\nlines"]', "class 1 has no plain name"),
            ("names.csv", "id,name\n0,person\n1,bike\n", "is a row of a table"),
            ("map.pbtxt", "item {\n  id: 1\n  name: 'person'\n}\n", "Protocol Buffers"),
            ("names.txt", "# My classes\nperson\n", "is a comment"),
        ],
    )
    def test_other_formats_are_named(self, aftermath, name, text, cause):
        Path(name).write_text(text)
        assert cause in aftermath.refusal(*NMS, "boxes.npy", "scores.npy", "--names", name)

    @pytest.mark.parametrize("count", [3, 81, 91])
    def test_a_list_for_other_classes_is_refused(self, aftermath, count):
        save_head([0, 0, 10, 10])
        Path("names.txt").write_text("\n".join(f"class{number}" for number in range(count)))
        message = aftermath.refusal("detect", "head.npy", "--preset=yolo11-coco", "--names=names.txt")
        assert f"names classes 0 to {count - 1}, but num_classes is 80" in message


class TestPresets:
    def test_boxes_come_back_in_the_pixels_of_the_photo(self, aftermath):
        save_head([270, 290, 370, 350])
        Image.new("L", (1280, 720), 128).save("photo.png")
        found = aftermath.json("detect", "head.npy", "--preset=yolo11-coco", "--image=photo.png", "--draw=out.png")
        assert found["boxes"] == [[540, 300, 740, 420]]
        assert (np.array(Image.open("out.png"))[360, [540, 640, 740]] != 128).any(axis=1).tolist() == [
            True,
            False,
            True,
        ]

    def test_an_option_outranks_the_preset(self, aftermath):
        save_head([270, 290, 370, 350])
        flags = ["--preset=yolo11-coco", "--input-height=1280", "--input-width=1280", "--image-sizes=[[640,640]]"]
        assert aftermath.json("detect", "head.npy", *flags)["boxes"] == [[135, 145, 185, 175]]

    def test_a_map_is_drawn_as_with_the_options_that_info_lists(self, aftermath):
        centers = np.zeros((1, 8, 8))
        centers[0, 2, 2] = 1
        np.savez(
            "in.npz",
            semantic=np.tile(np.repeat([13, 0], 4), (1, 8, 1)),
            centers=centers,
            offsets=np.zeros((1, 2, 8, 8)),
        )
        (line,) = (line for line in aftermath("info").splitlines() if line.startswith("  cityscapes: "))
        by_options = aftermath(*line.split()[1:], "in.npz", "--draw=options.png")
        assert aftermath("panoptic_deeplab", "in.npz", "--preset=cityscapes", "--draw=preset.png") == by_options
        assert "13001" in by_options
        assert Path("preset.png").read_bytes() == Path("options.png").read_bytes()

    @pytest.mark.parametrize(
        ("preset", "cause"), [("none-such", "expected one of"), ("cityscapes", "panoptic_deeplab")]
    )
    def test_a_wrong_one_gets_the_servers_error(self, aftermath, preset, cause):
        save_head([0, 0, 10, 10])
        assert cause in aftermath.refusal("detect", "head.npy", "--preset", preset, "--draw=out.png")


class TestDrawing:
    @pytest.mark.parametrize(
        ("flags", "box"),
        [([], [0, 0, 100, 100]), (["--clip=false"], [-6, 0, 100, 100])],
    )
    def test_a_photo_gives_its_size_to_image_rects(self, aftermath, flags, box):
        save_head([10, 10, 116, 110])
        Image.new("L", (640, 427), 128).save("photo.png")
        model = ["--layout=yolov8", "--num-classes=80", "--image-rects=[[16,10,656,437]]"]
        found = aftermath.json("detect", "head.npy", *model, *flags, "--image=photo.png", "--draw=out.png")
        assert found["boxes"] == [box]
        assert (np.array(Image.open("out.png"))[50, [50, 100]] != 128).any(axis=1).tolist() == [False, True]

    @pytest.mark.parametrize(("flags", "size"), [(["--preset=yolo11-coco"], (1280, 720)), ([], (1000, 1000))])
    def test_a_normalised_head_of_logits_lands_on_its_photo(self, aftermath, flags, size):
        head = np.full((1, 84, 8400), -20, np.float32)
        head[0, :4], head[0, 6, 0] = np.array([[0.5], [0.5], [0.25], [0.125]]), 0
        np.save("head.npy", head)
        Image.new("L", size, 128).save("photo.png")
        model = ["--layout=yolov8", "--num-classes=80", "--logits", "--normalized", *flags]
        assert aftermath.json("detect", "head.npy", *model, "--image=photo.png", "--draw=out.png")["scores"] == [0.5]
        row = (np.array(Image.open("out.png"))[size[1] // 2] != 128).any(axis=1)
        assert row[[size[0] * 3 // 8, size[0] // 2, size[0] * 5 // 8]].tolist() == [True, False, True]

    def test_ids_that_restart_in_each_class_are_drawn_apart(self, aftermath):
        maps = ["--semantic=[[13,13,13,0,11,11]]", "--instance=[[1,1,1,0,1,1]]", "--thing-ids=11..18"]
        found = aftermath.json("panoptic_merge", *maps, "--ids-per-class", "--draw=map.png")
        assert found["panoptic"] == [[13001, 13001, 13001, 0, 11001, 11001]]
        assert len({Image.open("map.png").getpixel((x, 10)) for x in range(75, 900, 150)}) == 3

    def test_each_map_of_a_batch_is_drawn_at_its_own_size(self, aftermath):
        logits = ["--logits=[[[[4,-4]],[[-4,4]]],[[[0,0]],[[1,1]]]]", "--image-sizes=[[1,4],[2,2]]"]
        found = aftermath.json("semantic_map", *logits, "--draw=map.png")
        assert found["labels"] == [[[0, 0, 1, 1], [255] * 4], [[1, 1, 255, 255]] * 2]
        wide, square = Image.open("map-0.png"), Image.open("map-1.png")
        assert (wide.width, square.width) == (4 * wide.height, square.height)
        assert wide.getpixel((9, 9)) != wide.getpixel((wide.width - 9, 9)) == square.getpixel((square.width - 9, 9))

    def test_a_photo_gives_queries_their_image_size(self, aftermath):
        Image.new("L", (1000, 500), 128).save("photo.png")
        queries = ["--class-logits=[[[9,0],[9,0]]]", "--mask-logits=[[[[4,-4]],[[-4,4]]]]", "--thing-ids=0"]
        table = aftermath("panoptic_queries", *queries, "--image=photo.png", "--draw=out.png")
        assert [line.split()[:8] for line in table.splitlines()[1:3]] == [
            ["0", "1", "0", "250000", "0", "0", "500", "500"],
            ["0", "2", "0", "250000", "500", "0", "1000", "500"],
        ]
        drawn = Image.open("out.png")
        assert len({drawn.getpixel((x, 9))[:3] for x in (9, 990)} | {(128, 128, 128)}) == 3

    def test_a_phones_photo_is_taken_upright(self, aftermath):
        save_head([270, 290, 370, 350])
        Image.new("L", (1280, 720), 128).save("photo.jpg", exif=exif_with(6))
        command = ["detect", "head.npy", "--preset=yolo11-coco", "--image=photo.jpg", "--draw=out.png"]
        assert aftermath.json(*command)["boxes"] == [[260, 580, 460, 700]]
        assert Image.open("out.png").size == (720, 1280)
        assert aftermath.json(*command, "--ignore-orientation")["boxes"] == [[540, 300, 740, 420]]
        assert "--ignore-orientation" in aftermath.refusal(*command, "--image-sizes=[[720,1280]]")

    @pytest.mark.parametrize("photo", ["photo.png", "photo.jpg"])
    @pytest.mark.parametrize("orientation", range(10))
    def test_every_orientation_is_applied_as_pillow_does(self, aftermath, rng, photo, orientation):
        Image.fromarray(rng.integers(0, 256, (8, 500), np.uint8)).save(photo, exif=exif_with(orientation))
        aftermath(*NMS, "boxes.npy", "scores.npy", "--score-threshold=1", "--image", photo, "--draw=out.png")
        expected = np.array(ImageOps.exif_transpose(Image.open(photo)), int)
        assert np.abs(np.array(Image.open("out.png"))[..., 0] - expected).max() <= 1

    def test_boxes_in_the_pixels_of_the_input_are_not_drawn_on_another_picture(self, aftermath):
        save_head([270, 290, 370, 350])
        command = ["detect", "head.npy", "--layout=yolov8", "--num-classes=80", "--image=photo.png", "--draw=out.png"]
        Image.new("L", (1280, 720)).save("photo.png")
        assert "--input-height" in aftermath.refusal(*command)
        Image.new("L", (640, 640)).save("photo.png")
        assert aftermath.json(*command)["boxes"] == [[270, 290, 370, 350]]

    @pytest.mark.parametrize("photo", ["photo.png", "photo.jpg"])
    @pytest.mark.parametrize("box", ["[[200,100,600,400]]", "[[0.2,0.2,0.6,0.8]]"])
    def test_a_box_lands_on_its_photo(self, aftermath, photo, box):
        Image.new("L", (1000, 500), 128).save(photo)
        aftermath(*NMS, "--boxes", box, "--scores=[1]", "--image", photo, "--draw=out.png")
        painted = (np.array(Image.open("out.png")) != 128).any(axis=2)
        assert painted[[250, 250, 100, 400], [200, 600, 400, 400]].all()
        assert not painted[105:395, 205:595].any()
        assert not painted[405:].any()

    @staticmethod
    def painted_by_detect(aftermath, *options):
        Image.new("L", (1000, 600), 128).save("photo.png")
        aftermath("detect", "--layout=yolov8", "--num-classes=1", "--image=photo.png", "--draw=out.png", *options)
        return (np.array(Image.open("out.png")) != 128).any(axis=2)

    def test_an_oriented_box_and_its_confident_keypoints(self, aftermath):
        np.save("head.npy", [[500, 300, 400, 100, 0.9, 480, 200, 0.9, 520, 400, 0.1, np.pi / 2]])
        painted = self.painted_by_detect(aftermath, "head.npy", "--oriented", "--num-keypoints=2")
        assert painted[[300, 300, 100, 500, 200], [450, 550, 500, 500, 480]].all()
        assert not painted[[300, 400], [300, 520]].any()

    def test_a_mask_covers_its_own_pixels(self, aftermath):
        prototypes = np.full((1, 1, 6, 10), -1.0)
        prototypes[..., 2:4, 3:5] = 1
        np.savez("in.npz", head=[[[500, 300, 800, 400, 0.9, 1]]], prototypes=prototypes)
        painted = self.painted_by_detect(aftermath, "in.npz", "--input-height=600", "--input-width=1000")
        assert painted[250:350, 302:498].all()
        assert painted[202:398, 350:450].all()
        assert not painted[110:490, 502:890].any()
        assert not painted[402:490, 110:890].any()

    @pytest.mark.parametrize("mask_format", ["runs", "dense", "polygons"])
    def test_each_format_of_masks(self, aftermath, mask_format):
        y, x = np.mgrid[:60, :100]
        np.save("logits.npy", [20 - np.hypot(x - 49.5, y - 29.5)])
        Image.new("L", (1000, 600), 128).save("photo.png")
        aftermath("instance_masks", "logits.npy", f"--mask-format={mask_format}", "--image=photo.png", "--draw=out.png")
        painted = (np.array(Image.open("out.png")) != 128).any(axis=2)
        assert painted[440, 640]
        assert painted[300, 500] == (mask_format != "polygons")
        assert not painted[470, 670]

    def test_a_photo_of_another_size_is_refused(self, aftermath):
        Image.new("L", (40, 50)).save("photo.png")
        sizes = ["--image-sizes=[[40,50]]", "--input-height=64", "--input-width=64"]
        message = aftermath.refusal(*NMS, "boxes.npy", "scores.npy", *sizes, "--image=photo.png", "--draw=out.png")
        assert "stored 40 wide and 50 high, but the boxes are for one 50 wide and 40 high" in message

    def test_each_segment_of_each_image_has_its_own_colour(self, aftermath):
        semantic = [[[0, 1, 1, 255]], [[0, 0, 0, 0]]]
        np.savez("in.npz", semantic=semantic, instance=[[[0, 1, 2, 0]]] * 2, thing_ids=[1])
        aftermath("panoptic_merge", "in.npz", "--draw=map.png")
        for image, count in enumerate([4, 1]):
            picture = Image.open(f"map-{image}.png")
            assert picture.size == (900, 225)
            assert len({picture.getpixel((x, 10)) for x in range(112, 900, 225)}) == count

    def test_the_demo_finds_the_things_in_its_street(self, tmp_path):
        demo = subprocess.run([ROOT / "scripts/demo.sh", BIN, tmp_path], capture_output=True, text=True, check=True)
        rows = [line.split() for line in demo.stdout.splitlines()]
        assert ["0", "450.00", "268.00", "800.00", "432.00", "0.9600", "2", "bus"] in [row[:8] for row in rows]
        assert [sum(name in row for row in rows) for name in ("person", "car", "bus")] == [6, 4, 2]
        for picture in ("detections.png", "panoptic.png"):
            assert Image.open(picture).size == Image.open(DEMO / "street.png").size
