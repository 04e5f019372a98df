// Requests that several proofs send.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/server/caller.h"
#include "tests/stress/proofs.h"

namespace aftermath::test {

// The request with these set too.
Request With(Request request, const Parameters& parameters, const Tensors& inputs = {});

// [rows, the size of `row`]
Tensor Repeated(int64_t rows, const std::vector<float>& row);

// In the text format, a tensor whose one run stands for all its elements.
std::string Uniform(const Shape& shape, int64_t value, const std::string& dtype = "INT32");

// A few bytes that stand for two square maps. `encoding` is the reply's.
Message MergeOfRuns(int64_t side, const std::string& encoding);

// A valid request of just under this size, whose work and reply are slight.
Message MessageOfSize(int64_t bytes);

// A request that fits a slot and keeps this server's device busy for about so long, by measurement.
Message Lasting(Seconds time, const std::string& address);

}  // namespace aftermath::test
