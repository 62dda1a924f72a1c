// For what can be seen only from outside a process, or on its standard error.
#pragma once

#include <string>

namespace test {

// Runs another case of this program, checks that it exits with 0, and returns its standard error.
std::string run_case(const char *name, const char *argument = nullptr);

// What the action writes to standard error.
std::string stderr_of(void (*action)());

size_t resident_bytes();

}  // namespace test
