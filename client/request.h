// What goes to an operator and what comes back, under the field names of its .proto file.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "client/tensor.h"

namespace aftermath::client {

// An input or a parameter. A string is the name of a preset, or of an enum's value in either case.
using Value = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>, Tensor>;

// "head" for both "head" and "head.0".
inline std::string FieldOf(const std::string& name) { return name.substr(0, name.find('.')); }

class Request {
 public:
  // `name` is the operator's, such as "panoptic_merge".
  explicit Request(std::string name) : name_(std::move(name)) {}

  // Replaces an earlier value of the field. Names and types are checked when the request is sent.
  Request& Set(const std::string& field, Value value) {
    values_.insert_or_assign(field, std::move(value));
    return *this;
  }
  // A tensor for each level. Those of `head` become the values "head.0", "head.1" and so on.
  Request& Set(const std::string& field, const std::vector<Tensor>& levels);
  template <class T>
  Request& Set(const std::string& field, const std::vector<T>& list) {
    using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    return Set(field, Value(std::vector<Wide>(list.begin(), list.end())));
  }
  template <class T>
  Request& Set(const std::string& field, std::initializer_list<T> list) {
    return Set(field, std::vector<T>(list));
  }

  // The output is written at the start of `buffer`, whatever its type and shape, and the result is a view of it.
  Request& SetOutput(const std::string& output, Buffer buffer) {
    outputs_.insert_or_assign(output, std::move(buffer));
    return *this;
  }

  // Whether the field has a value, or levels.
  [[nodiscard]] bool Has(const std::string& field) const {
    return values_.contains(field) || values_.contains(field + ".0");
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::map<std::string, Value>& values() const { return values_; }
  [[nodiscard]] const std::map<std::string, Buffer>& outputs() const { return outputs_; }

 private:
  std::string name_;
  std::map<std::string, Value> values_;
  std::map<std::string, Buffer> outputs_;
};

// An operator's outputs, in the order of their fields.
class Outputs {
 public:
  using Entry = std::pair<std::string, Tensor>;

  explicit Outputs(std::vector<Entry> entries) : entries_(std::move(entries)) {}

  // Null if the server returned no such output.
  [[nodiscard]] const Tensor* Find(std::string_view name) const;
  // Throws instead.
  const Tensor& operator[](std::string_view name) const;

  // A copy of one image's part of a batch's maps, as [height, width]: the part that `map_sizes` gives, where the
  // response has those. Throws if the output has no such image, or is on the GPU.
  [[nodiscard]] Tensor MapOf(std::string_view name, int64_t image) const;

  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }
  [[nodiscard]] size_t size() const { return entries_.size(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace aftermath::client
