// Calls that leave at a fixed rate, whatever becomes of the earlier ones. None is retried.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tests/server/caller.h"
#include "tests/stress/proofs.h"

namespace aftermath::test {

// What became of the calls that ended in some stretch of time.
struct Outcomes {
  double seconds = 0;
  int64_t sent = 0;
  int64_t answered = 0;
  int64_t shed = 0;    // With UNAVAILABLE, and the name of a limit.
  int64_t failed = 0;  // In any other way.
  int64_t fewest_open = 0;

  [[nodiscard]] double Rate(int64_t count) const { return static_cast<double>(count) / seconds; }
};

class Load {
 public:
  // The threads share the connections, the rate and the open calls evenly.
  Load(const std::string& address, const Message& message, int connections, int threads);
  Load(const Load&) = delete;
  Load& operator=(const Load&) = delete;
  ~Load();

  // Sends `rate` calls a second, but keeps no more than `most_open` open. Leaves the last ones open.
  Outcomes Offer(double rate, int64_t most_open, Seconds time);
  // Waits for the open calls.
  Outcomes Settle();

 private:
  class Sender;

  template <class Work>
  Outcomes OnEverySender(Work work);

  std::vector<std::unique_ptr<Sender>> senders_;
};

}  // namespace aftermath::test
