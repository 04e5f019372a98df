// The reading and writing of messages, against protobuf's own, and the helpers that the clients share.

#include <gmock/gmock.h>

#include <random>

#include "aftermath/v1/panoptic_merge.pb.h"
#include "kernels/core/registry.h"
#include "proto/wire/address.h"
#include "proto/wire/runs.h"
#include "proto/wire/schema.h"
#include "server/frontends/codec/dtype.h"
#include "server/frontends/typed/request_reader.h"
#include "server/frontends/typed/response_writer.h"
#include "tests/server/caller.h"
#include "tests/support/tensor.h"

namespace aftermath::server {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::ThrowsMessage;
using typed::RequestReader;
using typed::ResponseWriter;
using Values = std::vector<int64_t>;

constexpr std::array kIntegerTypes = {DType::kUint8, DType::kUint16, DType::kInt32, DType::kInt64};

Values RandomLabels(std::mt19937& random, DType dtype) {
  Values labels;
  for (unsigned runs = 1 + random() % 8; runs > 0; --runs) {
    // Neighbours differ in any one byte.
    const auto value = static_cast<int64_t>(uint64_t{random() % 128} << (8 * (random() % SizeOf(dtype))));
    labels.insert(labels.end(), 1 + random() % (random() % 2 == 0 ? 3 : 90),
                  SizeOf(dtype) > 2 && runs == 1 ? -value : value);
  }
  return labels;
}

RequestRegions NoRegions() {
  static const Config config;
  static const RegionRegistry registry(config, std::nullopt);
  return {registry, false};
}

// Reads one input of a request that arrives in pieces of random sizes.
test::Tensor Read(const std::string& request, const char* name, Accepts accepts, std::mt19937& random) {
  std::vector<Chunk> chunks;
  for (Chunk rest = std::as_bytes(std::span(request)); !rest.empty(); rest = rest.subspan(chunks.back().size())) {
    chunks.push_back(rest.first(std::min<size_t>(rest.size(), random() % (random() % 2 == 0 ? 20 : 400))));
  }
  RequestRegions regions = NoRegions();
  const RequestReader reader(*v1::PanopticMergeRequest::descriptor(), Bytes(chunks), 100, regions);
  const Target target{.limits = {.request_bytes = 1 << 20}};
  Schema schema;
  const InputField field(&schema, name, accepts, kRequired);
  const Input input = ArgumentReader(reader.arguments(), target).Read(field);
  test::Tensor tensor{input.dtype, input.shape, std::vector<std::byte>(input.bytes())};
  static Workers workers(3);
  reader.tensor(input).Stage(input.dtype, tensor.bytes, CpuContext(&workers, workers.cores(), {}),
                             random() % 2 == 0 ? Device::kCpu : Device::kCuda);
  return tensor;
}

// A tensor in a random encoding, cut into several messages that protobuf would merge.
std::string Encode(const test::Tensor& tensor, std::mt19937& random) {
  std::string bytes;
  v1::PanopticMergeRequest part;
  const auto semantic = [&]() -> v1::Tensor& {
    if (random() % 8 == 0) bytes += std::exchange(part, {}).SerializeAsString();
    return *part.mutable_semantic();
  };
  semantic().set_dtype(ToWire(tensor.dtype));
  semantic().add_shape(tensor.shape[0]);
  const auto encoding = random() % 3;
  if (encoding == 0) semantic().set_data(tensor.bytes.data(), tensor.bytes.size());
  for (const int64_t value : tensor.integers()) {
    if (encoding == 1) semantic().add_ints(value);
    if (encoding == 2) semantic().mutable_runs()->add_values(value);
    if (encoding == 2) semantic().mutable_runs()->add_lengths(1);
  }
  return bytes + part.SerializeAsString();
}

test::Tensor RandomTensor(std::mt19937& random) {
  const DType dtype = kIntegerTypes.at(random() % kIntegerTypes.size());
  const Values labels = RandomLabels(random, dtype);
  return test::Integers({std::ssize(labels)}, labels, dtype);
}

TEST(RequestReader, ReadsEveryEncodingHoweverTheMessageIsCut) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const test::Tensor tensor = RandomTensor(random);
    ASSERT_EQ(Read(Encode(tensor, random), "semantic", Accepts::kIntegers, random), tensor) << trial;
  }
}

TEST(RequestReader, SeveralThreadsPutEachPieceOfALargeTensorInItsPlace) {
  std::mt19937 random(1);
  for (const int64_t bytes : {(512 << 10) - 1, 512 << 10, (512 << 10) + 1, 1'000'003}) {
    test::Tensor tensor{DType::kUint8, {bytes}, std::vector<std::byte>(bytes)};
    for (std::byte& byte : tensor.bytes) byte = static_cast<std::byte>(random());
    const std::string request = test::FromRequest({"panoptic_merge", {{"semantic", tensor}}, {}}).bytes;
    ASSERT_TRUE(Read(request, "semantic", Accepts::kIntegers, random) == tensor) << bytes;
  }
}

TEST(RequestReader, AcceptsOnlyDamagedMessagesThatProtobufAcceptsToo) {
  std::mt19937 random(2);
  int accepted = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    std::string bytes = Encode(RandomTensor(random), random);
    bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      const test::Tensor tensor = Read(bytes, "semantic", Accepts::kIntegers, random);
      v1::PanopticMergeRequest parsed;
      ASSERT_TRUE(parsed.ParseFromString(bytes)) << trial;
      if (parsed.semantic().ints_size() > 0) {
        ASSERT_THAT(tensor.integers(), ElementsAreArray(parsed.semantic().ints()));
      }
      ++accepted;
    } catch (const Error& error) {
      ASSERT_THAT(error.code(), testing::AnyOf(ErrorCode::kInvalidArgument, ErrorCode::kResourceExhausted,
                                               ErrorCode::kPermissionDenied));
    }
  }
  EXPECT_GT(accepted, 0);
}

TEST(RequestReader, ReadsListsThatAreNotPacked) {
  using namespace std::string_literals;
  std::mt19937 random(3);
  EXPECT_THAT(Read("\x0a\x07\x10\x02\x28\x05\x28\xac\x02", "semantic", Accepts::kIntegers, random).integers(),
              ElementsAre(5, 300));
  EXPECT_THAT(Read("\x0a\x0c\x10\x02\x25\0\0\x80\x3f\x25\0\0\0\x40"s, "semantic", Accepts::kFloats, random).floats(),
              ElementsAre(1, 2));
}

TEST(RequestReader, ABoolIsZeroOrOne) {
  std::mt19937 random(4);
  EXPECT_THAT([&] { Read("\x0a\x08\x08\x08\x10\x02\x1a\x02\x01\x07", "semantic", Accepts::kFloatsOrBytes, random); },
              ThrowsMessage<Error>(HasSubstr("semantic.data[1]: got 7")));
}

v1::Tensor Write(const test::Tensor& tensor, v1::Tensor::Encoding encoding, int64_t max_bytes = 1 << 20) {
  const std::array results = {Result{tensor.view(), "panoptic", true}};
  const ResponseWriter writer(*v1::PanopticMergeResponse::descriptor(), results, encoding, max_bytes, NoRegions());
  std::string bytes(writer.size(), '\0');
  writer.WriteTo(reinterpret_cast<std::byte*>(bytes.data()));
  v1::PanopticMergeResponse response;
  EXPECT_TRUE(response.ParseFromString(bytes));
  EXPECT_EQ(response.SerializeAsString(), bytes);
  return response.panoptic();
}

TEST(ResponseWriter, WritesWhatProtobufWouldWithTheFewestRuns) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 200; ++trial) {
    const test::Tensor tensor = RandomTensor(random);
    ASSERT_THAT(Write(tensor, v1::Tensor::NUMBERS).ints(), ElementsAreArray(tensor.integers()));

    const v1::Tensor::Runs runs = Write(tensor, v1::Tensor::RUNS).runs();
    Values expanded;
    for (int run = 0; run < runs.values_size(); ++run)
      expanded.insert(expanded.end(), runs.lengths(run), runs.values(run));
    ASSERT_EQ(expanded, tensor.integers());
    ASSERT_EQ(std::ranges::adjacent_find(runs.values()), runs.values().end());

    ASSERT_FALSE(wire::EncodeRuns(ToWire(tensor.dtype), tensor.bytes, runs.values_size() - 1));
    std::vector<std::byte> decoded(tensor.bytes.size());
    ASSERT_TRUE(wire::EncodeRuns(ToWire(tensor.dtype), tensor.bytes, runs.values_size()));
    wire::RunExpander expander(ToWire(tensor.dtype), decoded);
    for (int run = 0; run < runs.values_size(); ++run) expander.Append(runs.values(run), runs.lengths(run));
    ASSERT_EQ(decoded, tensor.bytes);
  }
}

TEST(ResponseWriter, WidensNarrowFloatsAndStopsExactlyAtTheLimit) {
  const test::Tensor halves = test::Floats({2}, {1.5F, -2}, DType::kFp16);
  constexpr int64_t kBytes = 17;
  EXPECT_THAT(Write(halves, v1::Tensor::NUMBERS, kBytes).floats(), ElementsAre(1.5F, -2));
  EXPECT_THAT([&] { Write(halves, v1::Tensor::NUMBERS, kBytes - 1); },
              ThrowsMessage<Error>(HasSubstr("--max-message-bytes")));
}

// What an operator's author can get wrong between its .proto file and its code.
TEST(Address, ParsesHostsAndSockets) {
  for (const char* text : {"127.0.0.1:50051", "[::1]:0", "localhost:65535", "unix:/run/a.sock", "unix:a.sock"}) {
    EXPECT_EQ(wire::Address::Parse(text).ToString(), text);
  }
  EXPECT_EQ(wire::Address::Parse("unix:///run/a b").ToTarget(), "unix:/run/a%20b");
  for (const char* text : {"", "localhost", ":1", "a:", "a:-1", "a:65536", "a:1x", "unix:"}) {
    EXPECT_THROW(wire::Address::Parse(text), std::invalid_argument) << text;
  }
  EXPECT_THROW(wire::Address::Parse("unix:" + std::string(108, 'a')), std::invalid_argument);
}

}  // namespace
}  // namespace aftermath::server
