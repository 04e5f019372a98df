#include "client/request.h"

#include <algorithm>

#include "client/error.h"

namespace aftermath::client {

const Tensor* Outputs::Find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

const Tensor& Outputs::operator[](std::string_view name) const {
  if (const Tensor* tensor = Find(name)) return *tensor;
  std::string message = std::string(name) + ": no such output; the response has";
  for (const Entry& entry : entries_) message += (&entry == entries_.data() ? " " : ", ") + entry.first;
  throw Error(Status::kInvalidArgument, message);
}

}  // namespace aftermath::client
