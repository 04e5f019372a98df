#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "client/error.h"

namespace aftermath::client {

template <class Action>
void ExpectError(const Action& action, Status status, const testing::Matcher<std::string>& message) {
  try {
    action();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    EXPECT_THAT(error.what(), message);
  }
}

}  // namespace aftermath::client
