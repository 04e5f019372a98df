#include "kernels/core/plan.h"

#include "kernels/core/fail.h"

namespace aftermath {

void Plan::RequireData() const {
  for (const Input& input : inputs_) {
    if (input.data == nullptr && input.bytes() > 0) throw Invalid("{}: has no data", input.name);
  }
}

}  // namespace aftermath
