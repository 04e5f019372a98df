// From what the user typed to a request.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/request.h"
#include "client/schema.h"

namespace aftermath::cli {

// "--iou-threshold" for iou_threshold.
std::string OptionName(const std::string& field);

// `options` holds each option's text under its field's name, and outranks the files. An archive among `files` gives
// every field that it has an array for; arrays without names fill the remaining inputs in order.
client::Request GatherRequest(const client::Operator& op, const std::map<std::string, std::string>& options,
                              const std::vector<std::string>& files);

// Sets each parameter that the request lacks, from its text as an option.
void AddDefaults(const client::Operator& op, const std::map<std::string, std::string>& defaults,
                 client::Request& request);

}  // namespace aftermath::cli
