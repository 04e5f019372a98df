#include "client/schema.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "kernels/core/error.h"
#include "kernels/core/registry.h"

namespace aftermath::client {
namespace {

TEST(ClientSchema, EveryOperatorAndFieldIsDescribed) {
  ASSERT_FALSE(Operators().empty());
  for (const Operator& op : Operators()) {
    EXPECT_NE(op.summary, "") << op.name;
    EXPECT_TRUE(op.fields[0].is_input()) << op.name;
    for (const Field& field : op.fields) EXPECT_NE(field.comment, "") << op.name << "." << field.name;
    for (const Field& field : op.outputs) EXPECT_TRUE(field.is_input()) << op.name << "." << field.name;
  }
}

// Whether the kernels refuse an input for being of this type.
bool Refuses(const std::string& op, const std::string& input, aftermath::DType dtype) {
  Arguments arguments = FindOperator(op).sample().SetInput(input, {dtype, {1}});
  if (op == "detect" && input == "boxes") arguments.Set("layout", std::string("RT_DETR"));
  if (op == "detect" && input == "anchors") {
    arguments.Set("layout", std::string("ANCHORS")).SetInput("boxes", {aftermath::DType::kFp32, {1}});
  }
  try {
    std::ignore = FindOperator(op).MakePlan(arguments, {});
  } catch (const aftermath::Error& error) {
    return std::string(error.what()).starts_with(input + ": got dtype");
  }
  return false;
}

// The command converts an input to the kind that its comment names.
TEST(ClientSchema, CommentsNameTheNumbersThatTheKernelsTake) {
  for (const Operator& op : Operators()) {
    for (const Field& field : op.fields) {
      if (!field.is_input()) continue;
      SCOPED_TRACE(op.name + "." + field.name);
      EXPECT_EQ(field.kind == Field::Kind::kIntegerTensor, Refuses(op.name, field.name, aftermath::DType::kFp32));
      const auto integers = field.may_be_quantised ? aftermath::DType::kInt32 : aftermath::DType::kUint8;
      EXPECT_EQ(field.kind == Field::Kind::kFloatTensor, Refuses(op.name, field.name, integers));
      EXPECT_NE(field.may_be_quantised, Refuses(op.name, field.name, aftermath::DType::kInt8));
    }
  }
}

}  // namespace
}  // namespace aftermath::client
