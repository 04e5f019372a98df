// Holds each operator's .proto messages to its schema in kernels/. Every failure says what to change.

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <regex>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/runtime/parameters.h"
#include "proto/wire/schema.h"

namespace aftermath {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::MethodDescriptor;

// Every request has these. They say how a call is made, so no schema has them.
const std::map<std::string, std::string, std::less<>> kCommonFields = {
    {"output_encoding", "Tensor.Encoding output_encoding = 100"},
    {"shared_outputs", "map<string, Tensor.Shared> shared_outputs = 102"},
    {"output_space", "Tensor.Shared output_space = 103"},
    {"preset", "optional string preset = 110"}};

std::vector<const MethodDescriptor*> OperatorMethods() {
  const auto& service = *wire::DocumentedPool().FindServiceByName(std::string(wire::Service().full_name()));
  std::vector<const MethodDescriptor*> methods;
  for (int i = 0; i < service.method_count(); ++i) {
    if (wire::IsOperator(*service.method(i))) methods.push_back(service.method(i));
  }
  return methods;
}

// On one line.
std::string CommentOf(const FieldDescriptor& field) {
  google::protobuf::SourceLocation location;
  std::ignore = field.GetSourceLocation(&location);
  return std::regex_replace(location.leading_comments, std::regex(R"(\s+)"), " ");
}

// How the field must be declared. An enum's own name is free.
std::string DeclarationFor(const Field& field) {
  switch (field.kind) {
    case FieldKind::kBool:
      return "optional bool";
    case FieldKind::kInt:
      return "optional int32";
    case FieldKind::kFloat:
      return "optional float";
    case FieldKind::kChoice:
      return "optional enum";
    case FieldKind::kInts:
      return "repeated int32";
    case FieldKind::kFloats:
      return "repeated float";
    case FieldKind::kInput:
    case FieldKind::kOutput:
      break;
  }
  return "Tensor";
}

std::string DeclarationOf(const FieldDescriptor& field) {
  if (wire::IsTensor(field) && !field.is_repeated()) return "Tensor";
  if (field.is_repeated()) return fmt::format("repeated {}", field.type_name());
  return fmt::format("{}{}", field.has_presence() ? "optional " : "", field.type_name());
}

void ExpectSameChoices(const Field& field, const google::protobuf::EnumDescriptor& type) {
  std::vector<std::string> expected;
  expected.reserve(field.choices.size());
  for (const std::string_view choice : field.choices)
    expected.push_back(fmt::format("{} = {}", choice, expected.size() + 1));
  std::vector<std::string> declared;
  for (int i = 1; i < type.value_count(); ++i) {
    declared.push_back(fmt::format("{} = {}", type.value(i)->name(), type.value(i)->number()));
  }
  EXPECT_TRUE(std::string_view(type.value(0)->name()).ends_with("_UNSPECIFIED"))
      << "Start enum " << type.name() << " with a value whose name ends in _UNSPECIFIED.";
  EXPECT_EQ(declared, expected) << "Give enum " << type.name()
                                << " the schema's choices, in order and numbered from 1. Add new ones last in both.";
}

// The value that a comment gives as the default for every request: in "Default: 0.5." or "Default, or -1: no limit."
std::optional<Parameter> StatedDefault(const Field& field, const std::string& comment) {
  std::smatch match;
  if (!std::regex_search(comment, match, std::regex(R"(Default(?:, or (\S+):|: ([^ ,]+)[.,] ))"))) return {};
  try {
    return ParseParameter(field, match[match[1].matched ? 1 : 2].str());
  } catch (const Error&) {
    return {};  // A word such as "all".
  }
}

// Floats are compared as the kernels hold them.
std::string ToText(const std::optional<Parameter>& value) {
  if (!value) return "none";
  const auto* real = std::get_if<double>(&*value);
  return real != nullptr ? fmt::to_string(static_cast<float>(*real)) : FormatParameter(*value);
}

void ExpectSameRules(const Field& field, const std::string& comment) {
  if (field.kind == FieldKind::kInput) {
    EXPECT_EQ(!std::regex_search(comment, std::regex("^ (Optional|For|With)\\b")), field.required)
        << R"(Start the comment of an input with "Optional", "For" or "With" exactly if the schema has kOptional.)";
    return;
  }
  EXPECT_EQ(comment.starts_with(" Required"), field.required)
      << R"(Start the comment of a parameter with "Required" exactly if the schema has kRequired.)";
  if (!field.fallback) return;
  EXPECT_EQ(ToText(StatedDefault(field, comment)), ToText(field.fallback))
      << "Write \"Default: " << ToText(field.fallback) << ".\" in the comment, or change the schema's default.";
}

void ExpectDeclared(const Field& field, const Descriptor& message) {
  SCOPED_TRACE(fmt::format("{}.{} in proto/{}", message.name(), field.name, message.file()->name()));
  const FieldDescriptor* declared = message.FindFieldByName(std::string(field.name));
  ASSERT_NE(declared, nullptr) << "Add `" << DeclarationFor(field) << " " << field.name
                               << "` with a new number below 100 and a comment.";
  ASSERT_EQ(DeclarationOf(*declared), DeclarationFor(field)) << "Declare the field with the schema's kind.";
  EXPECT_NE(CommentOf(*declared), "") << "Give the field a comment.";
  if (field.kind == FieldKind::kChoice) ExpectSameChoices(field, *declared->enum_type());
  if (field.kind != FieldKind::kOutput) ExpectSameRules(field, CommentOf(*declared));
}

void ExpectNothingElse(const Descriptor& message, const Schema& schema, bool is_response) {
  for (int i = 0; i < message.field_count(); ++i) {
    const std::string_view name = message.field(i)->name();
    const auto is_this = [&](const Field* field) {
      return field->name == name && (field->kind == FieldKind::kOutput) == is_response;
    };
    EXPECT_TRUE(std::ranges::any_of(schema.fields(), is_this) || (!is_response && kCommonFields.contains(name)))
        << "Add " << name << " to the operator's schema in kernels/, or remove it from " << message.name() << ".";
  }
}

TEST(ProtoSchema, EachOperatorHasOneCall) {
  std::vector<std::string> called;
  for (const MethodDescriptor* method : OperatorMethods()) called.push_back(wire::OperatorName(*method));
  std::ranges::sort(called);
  std::vector<std::string> built;
  for (const Operator& op : Operators()) built.emplace_back(op.name);
  EXPECT_EQ(called, built) << "Give each folder with an operator.cc an rpc of its name in service.proto, whose request "
                              "has an output_encoding.";
}

TEST(ProtoSchema, EachRequestHasTheCommonFieldsAndStartsWithAnInput) {
  for (const MethodDescriptor* method : OperatorMethods()) {
    const Descriptor& request = *method->input_type();
    EXPECT_TRUE(wire::IsTensor(*request.field(0)))
        << "Put the main input first in " << request.name() << ": it decides the default output encoding.";
    for (const auto& [name, declaration] : kCommonFields) {
      const FieldDescriptor* field = request.FindFieldByName(name);
      EXPECT_TRUE(field != nullptr && declaration.ends_with(fmt::format("= {}", field->number())))
          << "Add `" << declaration << ";` to " << request.name() << ".";
    }
  }
}

TEST(ProtoSchema, MessagesAgreeWithTheOperatorsSchemas) {
  for (const MethodDescriptor* method : OperatorMethods()) {
    const Schema& schema = *FindOperator(wire::OperatorName(*method)).schema;
    for (const Field* field : schema.fields()) {
      ExpectDeclared(*field, field->kind == FieldKind::kOutput ? *method->output_type() : *method->input_type());
    }
    ExpectNothingElse(*method->input_type(), schema, /*is_response=*/false);
    ExpectNothingElse(*method->output_type(), schema, /*is_response=*/true);
  }
}

}  // namespace
}  // namespace aftermath
