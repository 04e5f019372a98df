// The parsers of what people write and save, and of what a server tells a client. An input's first byte picks one.

#include <sys/mman.h>
#include <unistd.h>

#include <numeric>
#include <set>

#include "aftermath/v1/panoptic_merge.pb.h"
#include "client/cli/class_names.h"
#include "client/cli/npy.h"
#include "client/cli/numpy_file.h"
#include "client/codec.h"
#include "client/error.h"
#include "proto/wire/address.h"
#include "server/monitoring/trace_parent.h"
#include "server/pipeline/models.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/targets.h"

namespace aftermath::fuzz {
namespace {

using namespace std::string_literals;

// The path of a file that holds these bytes until the next call.
std::string FileOf(std::string_view bytes) {
  static const int file = memfd_create("fuzz", MFD_CLOEXEC);
  Require(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes), "cannot write");
  return "/proc/self/fd/" + std::to_string(file);
}

// `Refusal` is how the parser says no. Any other exception is a fault.
template <class Refusal, void (*Parse)(std::string_view)>
bool Accepts(std::string_view input) {
  try {
    Parse(input);
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

struct Parser {
  bool (*accepts)(std::string_view input);
  std::vector<std::string> seeds;
};

FuzzTarget OneOf(const std::string& name, const std::vector<Parser>& parsers) {
  const auto run = [parsers](std::string_view input) {
    Choices choices(input);
    const Parser& parser = parsers[choices.Below(parsers.size())];
    return parser.accepts(choices.rest());
  };
  const auto seeds = [parsers] {
    std::vector<std::string> all;
    for (size_t index = 0; index < parsers.size(); ++index) {
      for (const std::string& seed : parsers[index].seeds) all.push_back(static_cast<char>(index) + seed);
    }
    return all;
  };
  return {name, run, seeds};
}

void ConvertForEveryField(const cli::Array& array) {
  std::set<std::pair<client::Field::Kind, bool>> tried;
  for (const client::Operator& op : client::Operators()) {
    for (const client::Field& field : op.fields) {
      try {
        if (tried.emplace(field.kind, field.is_list).second) cli::ToValue(array, field);
      } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): no array suits every field.
      }
    }
  }
}

void ParseNumpy(std::string_view input) {
  const cli::NumpyFile file(FileOf(input));
  for (const std::string& name : file.names()) ConvertForEveryField(file.Read(name));
}

std::vector<std::string> NumpySeeds() {
  const auto npy = [](const std::string& type, const std::string& order, const std::string& shape, size_t bytes) {
    const std::string header = "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
    std::string data(bytes, '\0');
    std::iota(data.begin(), data.end(), '@');
    return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
  };
  return {npy("<f4", "False", "(2, 3)", 24), npy(">i8", "True", "(2, 1, 2)", 32), npy("<f2", "False", "(4,)", 8),
          npy("|b1", "False", "()", 1),      npy("<U3", "False", "()", 12),       npy("<f8", "True", "(0, 5)", 0)};
}

void ParseJsonArray(std::string_view input) { ConvertForEveryField(cli::ParseArray(std::string(input))); }

void ParseClassNames(std::string_view input) {
  Require(!cli::ClassNames::Read(FileOf(input))[0].empty(), "a class has no name");
}

void ParseReply(std::string_view input) {
  const auto reply = std::make_shared<v1::PanopticMergeResponse>();
  if (!reply->ParseFromString(std::string(input))) throw client::Error(client::Status::kInternal, "not protobuf");
  // A client believes its server about how much memory a map needs.
  for (const v1::Tensor& tensor : {reply->panoptic(), reply->segments(), reply->segment_counts()}) {
    double elements = 1;
    for (const int64_t size : tensor.shape()) elements *= static_cast<double>(size);
    if (tensor.has_runs() && elements > 1e6) throw client::Error(client::Status::kInternal, "too large to try");
  }
  for (const auto& [name, tensor] : client::Decode(reply, client::Request("panoptic_merge"))) {
    Require(tensor.bytes().size() == client::BytesOf(tensor.dtype(), tensor.shape()),
            name + " does not fill its shape");
  }
}

std::vector<std::string> ReplySeeds() {
  v1::PanopticMergeResponse reply;
  for (v1::Tensor* tensor : {reply.mutable_panoptic(), reply.mutable_segments()}) {
    tensor->set_dtype(v1::Tensor::INT32);
    for (const int size : {2, 3}) tensor->add_shape(size);
  }
  reply.mutable_segments()->set_data(std::string(24, '\1'));
  for (const int length : {2, 4}) {
    reply.mutable_panoptic()->mutable_runs()->add_values(1000L * length);
    reply.mutable_panoptic()->mutable_runs()->add_lengths(length);
  }
  return {reply.SerializeAsString()};
}

void ParsePresets(std::string_view input) {
  server::Config config;
  config.presets = FileOf(input);
  const server::Models models(config);
}

void ParseAddress(std::string_view input) {
  const std::string text = wire::Address::Parse(input).ToString();
  Require(!wire::Address::Parse(text).ToTarget().empty(), "an address has no target");
}

bool AcceptsTraceParent(std::string_view input) {
  const auto parent = server::TraceParent::Parse(input);
  if (!parent) return false;
  const std::string ids = std::string(parent->trace_id).append(parent->span_id);
  Require(ids.size() == 48 && ids.find_first_not_of("0123456789abcdef") == std::string::npos,
          "an id could forge a log");
  return true;
}

}  // namespace

std::vector<FuzzTarget> FileTargets() {
  return {
      OneOf("client_parsers",
            {{Accepts<std::runtime_error, ParseNumpy>, NumpySeeds()},
             {Accepts<std::runtime_error, ParseJsonArray>, {"[[0,0,10.5,1e3],[1,-2,3,4]]", "[[],[]]", "[1]"}},
             {Accepts<std::runtime_error, ParseClassNames>, {"\xef\xbb\xbfperson\r\n traffic light \r\n", "a\rb"}},
             {Accepts<client::Error, ParseReply>, ReplySeeds()}}),
      OneOf("server_parsers",
            {{Accepts<Error, ParsePresets>,
              {R"({"a":{"detect":{"layout":"yolov8","numClasses":3,"keep_classes":[0,2],"num_keypoints":2}}})",
               R"({"b":{"nms":{"iou_threshold":0.5,"class_thresholds":[0.1,"0.2"],"eta":null,"classes_last":true}}})",
               R"({"c":{"panoptic_deeplab":{"thing_ids":[1,300],"nms_kernel":7,"label_divisor":256}}})",
               R"({"d":{"rotated_ps_roi_align":{"grid_height":2,"grid_width":3,"mode":"MEAN"}}})",
               R"({"e":{"roi_align":{"pooled_height":7,"pooled_width":7,"sampling_ratio":2}}})"}},
             {Accepts<std::invalid_argument, ParseAddress>,
              {"unix:///run/a b", "[::1]:50051", "host:0", "dns://127.0.0.1:53/name:1"}},
             {AcceptsTraceParent, {"00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"}}})};
}

}  // namespace aftermath::fuzz
