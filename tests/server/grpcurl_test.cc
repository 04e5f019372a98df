// Stock grpcurl, which knows the API only through reflection.

#include "tests/server/served_test.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Grpcurl : public ServedTest {
 protected:
  void SetUp() override {
    ServedTest::SetUp();
    if (Process({"grpcurl", "-version"}).Wait() == Process::kNotFound) GTEST_SKIP() << "grpcurl is not installed";
  }

  // What it prints on both streams.
  static std::string Curl(const std::vector<std::string>& arguments, const std::string& json = "") {
    std::vector<std::string> command = {"grpcurl", "-plaintext"};
    if (!json.empty()) command.insert(command.end(), {"-d", json});
    command.push_back(server().tcp_address());
    command.insert(command.end(), arguments.begin(), arguments.end());
    Process process(command);
    process.Wait();
    return process.out() + process.err();
  }

  static std::string Compact(std::string text) {
    std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
    return text;
  }
};

TEST_P(Grpcurl, ListsAndDescribesWithComments) {
  EXPECT_EQ(Curl({"list"}),
            "aftermath.v1.PostProcess\ngrpc.health.v1.Health\ngrpc.reflection.v1.ServerReflection\ninference."
            "GRPCInferenceService\n");
  EXPECT_THAT(Curl({"list", "aftermath.v1.PostProcess"}), HasSubstr("aftermath.v1.PostProcess.PanopticMerge"));
  EXPECT_THAT(Curl({"describe"}), HasSubstr("rpc ServerReflectionInfo"));
  EXPECT_THAT(Curl({"describe", "aftermath.v1.Tensor"}), HasSubstr("// An array of numbers in C order"));
  EXPECT_THAT(Curl({"describe", "aftermath.v1.NmsRequest.iou_threshold"}), HasSubstr("// Required"));
  EXPECT_THAT(Curl({"describe", "aftermath.v1.Nothing"}), HasSubstr("Symbol not found"));
}

TEST_P(Grpcurl, CallsOperatorsAndHealth) {
  const std::string boxes = R"({"boxes": {"shape": [2,4], "floats": [0,0,10,10, 1,1,10,10]},
      "scores": {"dtype": "FP16", "shape": [2], "floats": [0.5, 0.75]}, "box_format": "XYXY", "iou_threshold": )";
  EXPECT_THAT(Compact(Curl({"aftermath.v1.PostProcess/Nms"}, boxes + "0.5}")),
              HasSubstr(R"("boxes":{"dtype":"FP32","shape":["1","4"],"floats":[1,1,10,10]})"));
  EXPECT_THAT(Curl({"aftermath.v1.PostProcess/Nms"}, boxes + "2}"),
              AllOf(HasSubstr("InvalidArgument"), HasSubstr("iou_threshold: got 2")));
  EXPECT_EQ(Compact(Curl({"grpc.health.v1.Health/Check"})), R"({"status":"SERVING"})");
}

TEST_P(Grpcurl, OlderClientsHaveReflectionToo) {
  Message list = FromText("grpc.reflection.v1.ServerReflection.ServerReflectionInfo", "list_services: ''");
  list.method = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  EXPECT_THAT(caller().Call(list).message.bytes, HasSubstr("aftermath.v1.PostProcess"));
}

AFTERMATH_ON_EACH_DEVICE(Grpcurl);

}  // namespace
}  // namespace aftermath::test
