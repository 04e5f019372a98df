// Wrong requests, and requests past a limit.

#include <utility>

#include "tests/server/served_test.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using namespace std::string_literals;

auto IsInvalid(const std::string& start) { return StartsWith("INVALID_ARGUMENT: " + start); }
auto IsPast(const std::string& flag) { return AllOf(StartsWith("RESOURCE_EXHAUSTED"), HasSubstr(flag)); }

using Refusals = ServedTest;

TEST_P(Refusals, AMalformedTensorIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"shape: [1,2]", "semantic: got shape [1,2] and no elements"},
      {"shape: [1,-2] ints: [1,1]", "semantic.shape: got [1,-2]"},
      {"shape: [1,1,1,1,1,1,2] ints: [1,1]", "semantic.shape: got 7 axes"},
      {"shape: [1,2] ints: [1,1,1]", "semantic.ints: got 3 numbers; expected 2 for shape [1,2]"},
      {"shape: [1,2] floats: 1", "semantic.floats: got 1 numbers; expected 2"},
      {"shape: [1,2] data: 'ab'", "semantic.dtype: got none"},
      {"shape: [1,2] dtype: INT32 data: 'ab'", "semantic.data: got 2 bytes; expected 8 for shape [1,2] of INT32"},
      {"shape: [0,2] dtype: UINT8 data: 'ab'", "semantic.data: got 2 bytes; expected 0"},
      {"shape: [4294967296,4294967296,2] dtype: UINT8 data: 'ab'", "semantic.data: got 2 bytes"},
      {"shape: [1,2] dtype: UINT8 data: 'ab' ints: [1,1]", "semantic: got data and ints"},
      {"shape: [1,2] dtype: 99 ints: [1,1]", "semantic.dtype: got 99"},
      {"shape: [1,2] floats: [1,1]", "semantic: got dtype FP32"},
      {"shape: [1,2] dtype: UINT8 ints: [1,256]", "semantic.ints[1]: got 256; expected a value of UINT8"},
      {"shape: [1,2] dtype: UINT16 ints: [-1,0]", "semantic.ints[0]: got -1"},
      {"shape: [1,2] ints: [1,2147483648]", "semantic.ints[1]: got 2147483648"},
      {"shape: [1,2] dtype: INT32 floats: [1,1.5]", "semantic.floats[1]: got 1.5"},
      {"shape: [1,2] dtype: INT64 floats: [nan,1]", "semantic.floats[0]: got nan"},
      {"shape: [1,2] dtype: INT64 floats: [1e30,1]", "semantic.floats[0]: got 1e+30"},
      {"shape: [1,2] runs { values: [1,2] lengths: 2 }", "semantic.runs: got 2 values and 1 lengths"},
      {"shape: [1,2] runs { values: 1 lengths: 1 }", "semantic.runs.lengths: they add up to 1; expected 2"},
      {"shape: [1,2] runs { values: [1,2] lengths: [-1,3] }", "semantic.runs.lengths[0]: got -1"},
      {"shape: [1,2] runs { values: [1,2] lengths: [1,9223372036854775807] }", "semantic.runs.lengths[1]: got 92"},
      {"shape: [1,2] dtype: UINT8 runs { values: 300 lengths: 2 }", "semantic.runs.values[0]: got 300"},
      {"shape: [1,2] dtype: FP32 runs { values: 1 lengths: 2 }", "semantic: got dtype FP32"},
      {"shape: [1,2] shared { region: 'maps' }", "semantic.dtype: got none; expected one, to go with shared"},
  };
  for (const auto& [tensor, message] : cases) {
    const std::string request =
        fmt::format("semantic {{ {} }} instance {{ shape: [1,2] ints: [0,0] }} thing_ids: 1", tensor);
    EXPECT_THAT(caller().Ask("PanopticMerge", request), IsInvalid(message));
  }
}

TEST_P(Refusals, ANumberThatOverflowsItsFloatTypeIsNamed) {
  EXPECT_THAT(caller().Ask("Nms",
                           "boxes { shape: [1,4] dtype: FP16 floats: [0,0,1,70000] } scores { shape: [1] ints: 1 } "
                           "iou_threshold: 0.5"),
              IsInvalid("boxes.floats[3]: got 70000; expected a value of FP16"));
}

TEST_P(Refusals, RunsAreNeverFloatsEvenIfThereAreNone) {
  const auto ask = [&](const std::string& scores) {
    return caller().Ask("Nms", "boxes { shape: [0,4] } scores { shape: [0] " + scores + " } iou_threshold: 0.5");
  };
  EXPECT_THAT(ask("dtype: FP16 runs {}"), IsInvalid("scores.runs: got dtype FP16; expected an integer type"));
  EXPECT_THAT(ask("runs {}"), IsInvalid("scores: got dtype INT32"));
}

TEST_P(Refusals, AFaultInTheDataNamesItsPlace) {
  EXPECT_THAT(caller().Ask("Nms",
                           "boxes { shape: [2,4] floats: [0,0,1,1, 5,5,9,9] } "
                           "scores { shape: [2] floats: [1, nan] } iou_threshold: 0.5"),
              IsInvalid("scores[1]: got NaN"));
}

TEST_P(Refusals, WhatIsRequiredIsNamed) {
  EXPECT_THAT(caller().Ask("Nms", ""), IsInvalid(""));
  EXPECT_THAT(caller().Ask("Nms", "boxes { shape: [0,4] } iou_threshold: 0.5"), IsInvalid("scores"));
  EXPECT_THAT(caller().Ask("Nms", "boxes { shape: [0,4] } scores { shape: [0] }"), IsInvalid("iou_threshold"));
}

TEST_P(Refusals, UnknownFieldsAndEnumValuesAreErrorsAtAnyDepth) {
  const auto with = [](const std::string& bytes) {
    Message message = UniformMaps(2);
    message.bytes += bytes;
    return caller().Call(message).text();
  };
  const std::string field_99 = "\x98\x06\x01";
  EXPECT_THAT(with(field_99), IsInvalid("PanopticMergeRequest: got an unknown field, number 99"));
  EXPECT_THAT(with("\x0a\x03" + field_99), IsInvalid("semantic: got an unknown field, number 99"));
  EXPECT_THAT(with("\x0a\x05\x32\x03" + field_99), IsInvalid("semantic.runs: got an unknown field, number 99"));
  EXPECT_THAT(with("\x25\0\0\0\0"s), IsInvalid("label_divisor: got wire type 5"));
  EXPECT_THAT(caller().Call(UniformMaps(2, "output_encoding: 9")).text(), IsInvalid("output_encoding: got 9"));
  EXPECT_THAT(caller().Ask("Nms", kThreeBoxes + "box_format: 7"s),
              IsInvalid("box_format: got 7, which this server does not know; expected one of XYXY, XYWH, CXCYWH"));
  EXPECT_THAT(caller().Call({FromText("Info", "").method, field_99}).text(), IsInvalid("InfoRequest"));
}

TEST_P(Refusals, BytesThatAreNotProtobufAreRefused) {
  for (const std::string& bytes : {"\x0a\x7f"s, "\x0a"s, "\0\0"s, "\x0b"s, std::string(11, '\xff')}) {
    EXPECT_THAT(caller().Call({UniformMaps(1).method, bytes}).text(), IsInvalid("the request is not valid protobuf"));
    EXPECT_THAT(caller().Call({"/grpc.health.v1.Health/Check", bytes}).text(), IsInvalid("the request is not a valid"));
  }
}

TEST_P(Refusals, AnUnknownMethodCannotForgeALogLine) {
  EXPECT_THAT(caller().Call({"/a.B/C\nforged", ""}).text(), StartsWith("UNIMPLEMENTED"));
  server().process().WaitForErr("/a.B/C");
  EXPECT_THAT(server().process().err(), AllOf(HasSubstr(R"(/a.B/C\nforged)"), Not(HasSubstr("\nforged"))));
}

TEST_P(Refusals, TheLogHoldsNoElementOfATensor) {
  ServerProcess own_server(GetParam());
  EXPECT_THAT(Caller(own_server.address())
                  .Ask("PanopticMerge",
                       "semantic { shape: [1,1] ints: 987654 } instance { shape: [1,1] ints: 0 } "
                       "thing_ids: 1"),
              HasSubstr("987654"));
  EXPECT_EQ(own_server.Stop(), 0);
  EXPECT_THAT(own_server.process().err(), AllOf(HasSubstr("PanopticMerge failed"), Not(HasSubstr("987654"))));
}

TEST_P(Refusals, ATinyRequestThatWouldExpandHugelyIsPastALimit) {
  EXPECT_THAT(caller().Call(UniformMaps(2'000'000'000)).text(), IsPast("--max-request-bytes"));
  EXPECT_THAT(caller().Call(UniformMaps(12'000)).text(), IsPast("--max-request-bytes"));
  EXPECT_THAT(caller().Call(UniformMaps(8'500, "output_encoding: DATA")).text(), IsPast("--max-message-bytes"));
  EXPECT_THAT(caller().Ask("Nms", "boxes { shape: [65537,0,4] } scores { shape: [65537,0] } iou_threshold: 0.5"),
              IsPast("--max-images"));
}

TEST_P(Refusals, FlagsSetTheLimits) {
  const ServerProcess tight(
      GetParam(), {"--max-message-bytes=1KiB", "--max-request-bytes=4MiB", "--max-images=1", "--max-list-length=2"});
  const Caller caller(tight.address());
  EXPECT_THAT(caller.Ask("Nms", kThreeBoxes), HasSubstr(kTwoKept));
  EXPECT_THAT(caller.Call({UniformMaps(1).method, std::string(1025, 'x')}).text(),
              IsPast("the request has 1025 bytes, past the limit of 1024 for a message; --max-message-bytes"));
  EXPECT_THAT(caller.Call(UniformMaps(16, "output_encoding: DATA")).text(), IsPast("--max-message-bytes"));
  EXPECT_THAT(caller.Call(UniformMaps(30, "output_encoding: NUMBERS")).text(), IsPast("--max-message-bytes"));
  EXPECT_THAT(caller.Call(UniformMaps(1000)).text(), IsPast("--max-request-bytes"));
  EXPECT_THAT(caller.Call(UniformMaps(1, "thing_ids: [1,2]")).text(), IsPast("--max-list-length"));
  EXPECT_THAT(caller.Ask("Nms", "boxes { shape: [2,0,4] } scores { shape: [2,0] } iou_threshold: 0.5"),
              IsPast("--max-images"));
}

AFTERMATH_ON_EACH_DEVICE(Refusals);

}  // namespace
}  // namespace aftermath::test
